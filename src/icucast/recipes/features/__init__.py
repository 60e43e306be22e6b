"""The columns that readouts and trees learn from."""
