"""The functions that users call, one to a module. The command line is a thin shell over them."""
