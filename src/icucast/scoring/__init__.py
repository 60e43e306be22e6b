"""Metrics, calibration and the one fold runner."""
