"""Events as arrays: examples, hourly grids, scaling, splits and the audit."""
