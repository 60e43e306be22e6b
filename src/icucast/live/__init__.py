"""Scoring stays as their events arrive: in Python, and over HTTP."""
