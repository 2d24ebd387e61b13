"""What a cluster's API raises. It is apart from the client, which takes a second to import."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from inferstack.errors import Failure

T = TypeVar("T")
OUTAGE_SECONDS = 900
"""An upgrade of a control plane takes its API away for minutes."""


class ApiError(Failure):
    """`status` is the HTTP status, or 0 where no answer came."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


def if_allowed(ask: Callable[..., T], *arguments: Any) -> T | None:
    """None for what this user may not read. A tenant can deploy without seeing much of the cluster."""
    try:
        return ask(*arguments)
    except ApiError as error:
        if error.status != 403:
            raise
    return None


def through_outages(ask: Callable[..., T], *arguments: Any) -> T:
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return ask(*arguments)
        except ApiError as error:
            if not error.transient or time.monotonic() > deadline:
                raise
        time.sleep(2)
