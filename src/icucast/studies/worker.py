"""A worker process of a study. It is sent the cohort and then batches, over a pipe from its parent alone."""

import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any


def main(arguments: list[str]) -> None:
    """`NUMBER COUNT` confines it to its share of the cores, before any library has counted them."""
    if arguments and hasattr(os, "sched_setaffinity"):
        number, count = map(int, arguments)
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, allowed[number % len(allowed) :: count])
    answers, speaking = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # whatever a library prints must not enter the pipe
    from icucast.studies.executors import perform

    messages: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(sys.stdin.buffer))
        except Exception as error:  # the parent has gone, so nobody is left to store a result
            print(repr(error), file=sys.stderr, flush=True)
            os._exit(1)

    def answer(place: int, result: Any) -> None:
        message = pickle.dumps((place, result), pickle.HIGHEST_PROTOCOL)
        with speaking:
            answers.write(message)
            answers.flush()

    threading.Thread(target=listen, daemon=True).start()
    cohort = messages.get()
    while True:
        perform(messages.get(), cohort, answer)


if __name__ == "__main__":
    main(sys.argv[1:])
