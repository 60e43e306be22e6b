"""The mathematics of each network, and nothing about tables or training."""
