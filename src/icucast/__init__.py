"""Predict clinical outcomes from ICU time series when labels are scarce.

Research software, not a medical device.
"""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so `icucast --help` loads neither JAX nor Polars.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
