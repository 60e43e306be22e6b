"""The command line: a thin shell over the verbs. Each command imports its verb only when it runs."""

import sys

from icucast.cli import data, training, scoring, studies  # noqa: F401, I001  (adds the commands, in this order)
from icucast.cli.app import app
from icucast.errors import InputError


def main() -> None:
    """Run a command. A user's mistake ends with one message and status 2."""
    try:
        app()
    except (InputError, OSError) as error:
        print(f"icucast: {error}", file=sys.stderr)
        sys.exit(2)
