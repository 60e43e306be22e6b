"""Progress bars on stderr, shown only in a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

_console = Console(stderr=True)
_bars = Progress(console=_console, transient=True, disable=not _console.is_terminal)
_lock = threading.Lock()


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar for the length of the block. Yields `advance(amount=1)`; any thread may use it."""
    with _lock:
        if not _bars.tasks and not _bars.disable:
            _bars.start()
        task = _bars.add_task(escape(description), total=total)
    try:
        yield lambda amount=1: _bars.advance(task, amount)
    finally:
        with _lock:
            _bars.remove_task(task)
            if not _bars.tasks and not _bars.disable:
                _bars.stop()
