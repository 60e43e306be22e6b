"""The mathematics of each network, and nothing about tables or training.

Arrays run hour first. Axes written `...` are optional: a network takes one stay, or a batch of them.
"""
