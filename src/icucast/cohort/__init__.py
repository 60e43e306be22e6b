"""The prepared data, in NumPy alone: stays, events and examples, with their hourly grids, scaling and splits."""
