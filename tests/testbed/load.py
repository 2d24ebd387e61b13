"""Requests that go on while a stack changes."""

import threading
from collections import Counter
from contextlib import contextmanager


@contextmanager
def steady_requests(ask, pause_seconds=0):
    """Counts each status that `ask` gets, or its error. With no pause, a request is always in flight."""
    outcomes, done = Counter(), threading.Event()

    def keep_asking():
        while not done.wait(pause_seconds):
            try:
                outcomes[ask().status_code] += 1
            except Exception as error:
                outcomes[type(error).__name__] += 1

    assert ask().status_code == 200
    thread = threading.Thread(target=keep_asking)
    thread.start()
    try:
        yield outcomes
    finally:
        done.set()
        thread.join()
    assert outcomes
