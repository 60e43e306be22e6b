"""What users call, a module to a verb. The command line is a thin shell over these."""
