"""Statistics on arrays: regression, trees, calibration, metrics and their intervals."""
