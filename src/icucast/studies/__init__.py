"""Grids of trainings: their jobs, the store that lets them resume, the executors, and their tables."""
