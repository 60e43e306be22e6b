"""`stack`, the default method."""
