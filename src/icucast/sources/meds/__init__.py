"""Data sets in the Medical Event Data Standard (MEDS)."""
