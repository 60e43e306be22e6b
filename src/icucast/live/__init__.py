"""Scoring one stay as its events arrive."""
