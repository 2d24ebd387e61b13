"""The routes that reach an engine. None of them manages it."""

from dataclasses import dataclass

from inferstack.edge.values import Backend
from inferstack.tasks import Task

SIMPLE_ROUTE = "/api/inference"


@dataclass(frozen=True)
class Route:
    task: Task | None
    """None for any."""
    engine: str | None = None
    """The only one that has it."""

    def reaches(self, backend: Backend) -> bool:
        # Ollama makes embeddings with any model.
        tasks = (None, backend.task, *(["embed"] if backend.engine == "ollama" else []))
        return self.task in tasks and self.engine in (None, backend.engine)


ROUTES: dict[str, Route] = {
    **dict.fromkeys(("/v1/chat/completions", "/v1/completions", "/v1/responses"), Route("generate")),
    "/v1/messages": Route("generate"),
    "/v1/messages/count_tokens": Route("generate", "vllm"),
    "/v1/embeddings": Route("embed"),
    **dict.fromkeys(("/v1/rerank", "/v2/rerank", "/rerank", "/v1/score", "/score"), Route("rerank", "vllm")),
    **dict.fromkeys(("/tokenize", "/detokenize"), Route(None, "vllm")),
    **dict.fromkeys(("/api/generate", "/api/chat", SIMPLE_ROUTE), Route("generate", "ollama")),
    **dict.fromkeys(("/api/embed", "/api/embeddings"), Route("embed", "ollama")),
    "/api/show": Route(None, "ollama"),
}
