"""The methods: recipes that compose networks, training and trees, and their one registry."""

import lazy_loader

# The methods that need JAX are named in __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
