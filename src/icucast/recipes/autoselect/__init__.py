"""AutoSelect (Xue et al. 2020), with its baselines and ablations."""
