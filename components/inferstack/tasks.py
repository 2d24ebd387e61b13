"""What a model is for, and the request that proves that it does it."""

from dataclasses import dataclass
from typing import Any, Literal

Task = Literal["generate", "embed", "rerank"]


@dataclass(frozen=True)
class Probe:
    """It is plain data, because the scripts in a pod or on a host send it too."""

    path: str
    body: dict[str, Any]
    proof: tuple[str | int, ...]
    """The place in a reply that holds a number, which is not 0, once the work was done."""
    gives: str
    """For messages."""

    def to_json(self, model: str) -> dict[str, Any]:
        return {"path": self.path, "body": {"model": model, **self.body}, "proof": list(self.proof)}


PROBES: dict[Task, Probe] = {
    "generate": Probe(
        "/v1/completions",
        {"prompt": "One, two,", "max_tokens": 2, "temperature": 0},
        ("usage", "completion_tokens"),
        "token",
    ),
    "embed": Probe("/v1/embeddings", {"input": "One, two"}, ("data", 0, "embedding", 0), "embedding"),
    "rerank": Probe(
        "/v1/rerank",
        {"query": "What comes after one?", "documents": ["Two comes after one."]},
        ("results", 0, "relevance_score"),
        "score",
    ),
}


def example_request(task: Task, model: str) -> tuple[str, dict[str, Any]]:
    """A path and a body, for someone to try."""
    if task == "generate":
        messages = [{"role": "user", "content": "Hello!"}]
        return "/v1/chat/completions", {"model": model, "messages": messages, "max_tokens": 40}
    return PROBES[task].path, {"model": model, **PROBES[task].body}
