"""What keeps the evidence honest: checks before training, the one fold runner, and overlap with training."""
