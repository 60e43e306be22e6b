"""A file or database layout in, `Records` out."""
