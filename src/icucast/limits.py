"""The sizes past which input is refused, each set above what users bring."""

STAYS = 2_000_000
VARIABLES = 2_000  # counting each level of a text variable
STEPS = 2_016  # in one stay: twelve weeks of hours
OUTCOMES = 64
LIVE_EVENTS = 200_000  # of one followed stay, or in one request
REQUEST_STAYS = 500
REQUEST_BYTES = 16 * 2**20
