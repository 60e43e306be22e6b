"""The one training loop, and gradients through it."""
