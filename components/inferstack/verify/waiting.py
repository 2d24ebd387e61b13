"""Tells the user why something is taking its time."""

import sys
import time

from inferstack.errors import Failure

_QUIET_SECONDS, _HOPELESS_SECONDS, _ROUND_SECONDS = 6, 20, 2


def show_wait(reason: str) -> None:
    """Pulumi shows a provider's standard error as it comes."""
    print(" ".join(reason.split()), file=sys.stderr, flush=True)


class Patience:
    """For a loop that polls. A hopeless state gets a moment, as it may be left over from before an edit."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._began = seconds, time.monotonic()
        self._hoped, self._shown = self._began, set[str]()

    def endure(self, reason: str, advice: str = "", *, hopeless: bool = False) -> None:
        now = time.monotonic()
        self._hoped = self._hoped if hopeless else now
        if now - self._began > self._seconds or now - self._hoped > _HOPELESS_SECONDS:
            raise Failure(f"{reason}\n  {advice}".rstrip())
        if now - self._began > _QUIET_SECONDS and reason not in self._shown:
            self._shown.add(reason)
            show_wait(f"Waiting: {reason}")
        time.sleep(_ROUND_SECONDS)
