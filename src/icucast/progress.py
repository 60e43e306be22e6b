"""Progress bars on stderr, shown only in a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar for the length of the block. Yields `advance(amount=1)`; any thread may use it."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda amount=1: None
        return
    with _lock:
        bars = _bars()
        if not bars.tasks:
            bars.start()
        task = bars.add_task(description, total=total)
    try:
        yield lambda amount=1: bars.advance(task, amount)
    finally:
        with _lock:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()


@cache
def _bars() -> Any:
    """Rich takes a tenth of a second to import, which a script need not pay."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:])
    return Progress(*columns, console=Console(stderr=True), transient=True)
