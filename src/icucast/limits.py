"""The sizes past which input is refused, each set above what users bring."""

STAYS = 2_000_000
VARIABLES = 2_000  # counting each level of a text variable
STEPS = 2_016  # in one stay: twelve weeks of hours
OUTCOMES = 64  # counting each class
CLASSES = 20  # of one outcome
COLUMNS = 8_000  # of one table
CELL = 10_000  # bytes in one cell
LINE = 4 * 2**20  # characters in one line of a text file
EXPANSION = 250  # how many times its size a packed file may unpack to
LIVE_EVENTS = 200_000  # of one followed stay, or in one request
REQUEST_STAYS = 500
REQUEST_BYTES = 16 * 2**20
