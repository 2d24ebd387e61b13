"""The load that a deployment is planned for."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from inferstack.spec.base import Spec
from inferstack.spec.scalars import Amount, Positive, Tokens

ROUNDS, RUN_SECONDS = 10, 600
"""A run of no stated length: the requests of each client, or how long requests go on arriving."""


class Traffic(Spec):
    """What all replicas serve together. A goal has the cheapest layout and replicas chosen that meet it."""

    input_tokens: Tokens
    """The mean prompt, less any part that the prefix cache holds."""
    output_tokens: Tokens
    """The mean reply, reasoning included."""
    requests_per_second: Annotated[Amount, Field(ge=1e-6, le=1_000_000)] | None = None
    """Requests that arrive at random, whether or not earlier ones have ended. Give this or `concurrency`."""
    concurrency: Positive | None = None
    """Clients that each send a request as soon as their last one ends."""
    first_token_ms: Amount | None = None
    """A goal for the mean time to the first token."""
    per_token_ms: Amount | None = None
    """A goal for the mean time between later tokens."""
    requests: Positive | None = None
    """A run of this many, to compare with a benchmark. Without it: ten minutes, or ten for each client."""

    @model_validator(mode="after")
    def _has_one_load(self) -> Self:
        if self.requests_per_second and self.concurrency:
            raise ValueError("has both requestsPerSecond and concurrency.\nKeep one of the two.")
        if not (self.requests_per_second or self.concurrency):
            raise ValueError("says no load.\nAdd requestsPerSecond or concurrency.")
        return self

    @property
    def has_goals(self) -> bool:
        return bool(self.first_token_ms or self.per_token_ms)

    @property
    def in_words(self) -> str:
        rate = self.requests_per_second
        count = rate or self.concurrency
        load = f"{count:,g} request{'s' * (count != 1)} {'a second' if rate else 'at once'}"
        return f"{load}, of {self.input_tokens:,} tokens in and {self.output_tokens:,} out"
