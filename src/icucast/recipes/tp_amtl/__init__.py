"""TP-AMTL (Nguyen et al. 2021), with its baselines and ablations."""
