"""The built-in model: scores that were learned once from public ICU data, and ship in the package."""
