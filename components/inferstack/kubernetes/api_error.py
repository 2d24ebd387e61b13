"""What a cluster's API raises. It is apart from the client, which takes a second to import."""

from inferstack.errors import Failure


class ApiError(Failure):
    """`status` is the HTTP status, or 0 where no answer came."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500
