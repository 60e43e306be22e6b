"""The PhysioNet challenges of 2012 and 2019, as they are distributed."""
