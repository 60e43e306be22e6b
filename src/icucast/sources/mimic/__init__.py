"""MIMIC-III and MIMIC-IV, as they are distributed."""
