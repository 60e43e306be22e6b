"""The sizes past which input is refused, each set above what users bring."""

STAYS = 2_000_000
VARIABLES = 2_000  # counting each level of a text variable
STEPS = 2_016  # in one stay: twelve weeks of hours
OUTCOMES = 64
