"""The command line: a thin shell over the verbs. Each command imports its verb only when it runs."""

import gc
import sys

from icucast.cli import data, scoring, studies, training  # noqa: F401  (importing adds the commands)
from icucast.cli.app import app
from icucast.errors import InputError, without_passwords


def main() -> None:
    """Run a command. A user's mistake ends with one message and status 2."""
    # Importing JAX and LightGBM makes a million objects that live to the end. Searching them for cycles, as they
    # load and again at exit, would be a quarter of a short command's time.
    gc.set_threshold(100_000)
    try:
        app()
    except (InputError, OSError) as error:
        print(f"icucast: {without_passwords(str(error))}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
