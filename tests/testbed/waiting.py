"""Polling."""

import time


def eventually(check, seconds=60, what=None):
    """The first truthy result of `check`. An exception from it counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
        except Exception as error:
            result, last = None, error
        else:
            last = result
        if result:
            return result
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or check}; last saw {last!r}"
        time.sleep(0.25)
