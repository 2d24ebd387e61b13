"""Aliases, adapters and tasks, and what the clients of Anthropic and Ollama ask of the edge itself."""

import json
from types import SimpleNamespace

import pytest

from tests.integration.edge.replica import deployment
from tests.integration.edge.running import key_of
from tests.integration.edge.test_requests import error_of


@pytest.fixture(scope="module")
def site(shared_bench):
    names = ["old", "new", "embed", "rank", "llama"]
    replicas = dict(zip(names, shared_bench.replicas(names), strict=True))
    ollama = {"engine": "ollama", "context_tokens": 2048, "engine_version": "0.24.0", "aliases": ("small",)}
    backends = [
        deployment("old", replicas["old"], aliases=("gpt-4o",), adapters=("support",)),
        deployment("new", replicas["new"], adapters=("support", "legal")),
        deployment("embed", replicas["embed"], served="embed", task="embed"),
        deployment("rank", replicas["rank"], served="rank", task="rerank"),
        deployment("llama", replicas["llama"], served="llama", **ollama),
    ]
    keys = {"base": {"models": ["chat"]}, "tuned": {"models": ["support", "small"]}}
    return SimpleNamespace(edge=shared_bench.edge(backends, {"keys": keys}), **replicas)


@pytest.fixture
def edge(site):
    return site.edge


def answered(edge, model, **options):
    replies = [edge.chat(model, str(number), **options).json() for number in range(24)]
    return {reply["replica"] for reply in replies}, {reply["model"] for reply in replies}


def test_an_alias_is_renamed_and_an_adapter_goes_where_it_is_loaded(edge):
    assert answered(edge, "gpt-4o") == ({"old", "new"}, {"chat"})
    assert answered(edge, "support") == ({"old", "new"}, {"support"})
    assert answered(edge, "legal") == ({"new"}, {"legal"})
    assert edge.post("/api/chat", {"model": "small:latest"}).json()["model"] == "llama"
    assert edge.post("/v1/messages", iter([b'{"model":', b'"gpt-4o"}'])).json()["model"] == "chat"


@pytest.mark.parametrize(("key", "names"), [("base", ["chat", "gpt-4o"]), ("tuned", ["small", "support"])])
def test_a_key_has_the_aliases_of_its_models_and_only_the_adapters_that_it_names(edge, key, names):
    assert [model["id"] for model in edge.request("GET", "/v1/models", key=key).json()["data"]] == names
    for name in ("chat", "gpt-4o", "support", "legal", "small", "llama"):
        assert edge.chat(name, key=key).status_code == (200 if name in names else 404), name
    assert error_of(edge.chat("embed", key=key), 404)["code"] == "model_not_found"


@pytest.mark.parametrize(
    ("route", "models"),
    [
        ("/v1/chat/completions", {"chat", "llama"}),
        ("/v1/messages?beta=true", {"chat", "llama"}),
        ("/v1/messages/count_tokens", {"chat"}),
        ("/v1/embeddings", {"embed", "llama"}),
        *((route, {"rank"}) for route in ("/v1/rerank", "/v2/rerank", "/rerank", "/v1/score", "/score")),
        ("/tokenize", {"chat", "embed", "rank"}),
    ],
)
def test_a_route_of_another_task_says_what_the_model_takes(edge, route, models):
    for model, task in {"chat": "generate", "llama": "generate", "embed": "embed", "rank": "rerank"}.items():
        reply = edge.post(route, {"model": model})
        assert (
            reply.ok
            if model in models
            else f"The task of {model} is {task}" in error_of(reply, 400)["message"]
        )


def test_anthropics_header_is_a_key_and_an_error_has_its_shape(site, edge):
    assert edge.chat("llama", key=None, headers={"x-api-key": key_of("default")}).ok
    assert key_of("default") not in str(site.llama.seen[-1].headers)
    for status, kind, key in ((401, "authentication_error", "none"), (404, "not_found_error", "base")):
        reply = edge.post("/v1/messages", {"model": "llama"}, key=None, headers={"x-api-key": key_of(key)})
        assert (reply.status_code, reply.json()["type"], reply.json()["error"]["type"]) == (
            status,
            "error",
            kind,
        )


def test_ollamas_lists_hold_the_keys_own_ollama_models(edge):
    for route in ("/api/tags", "/api/ps"):
        for key, names in (("default", ["llama", "small"]), ("tuned", ["small"]), ("base", [])):
            assert [each["model"] for each in edge.request("GET", route, key=key).json()["models"]] == names
        assert edge.request("GET", route, key=None).status_code == 401
    assert edge.request("GET", "/api/version").json() == {"version": "0.24.0"}
    assert edge.post("/api/show", {"model": "small"}, key="tuned").json()["model"] == "llama"
    assert edge.post("/api/show", {"model": "llama"}, key="base").status_code == 404


@pytest.mark.parametrize(
    "keep_alive", [-1, "-1m", "5m", "1h30m", 300, "90s", 0, "0", "0m", "5ms", 5, "30s", "-0"]
)
def test_a_keep_alive_that_keeps_the_model_passes_and_is_taken_out(site, edge, keep_alive):
    reply = edge.post("/api/chat", {"model": "llama", "keep_alive": keep_alive})
    assert reply.ok == (keep_alive in (-1, "-1m", "5m", "1h30m", 300, "90s"))
    assert not reply.ok or json.loads(site.llama.seen[-1].body)["keep_alive"] is None


def test_only_the_deployments_own_num_ctx_passes(edge):
    assert edge.post("/api/chat", {"model": "llama", "options": {"num_ctx": 2048}}).ok
    for other in (204, 20480, 2048.5):
        reply = edge.post("/api/chat", {"model": "llama", "options": {"num_ctx": other}})
        assert "other than 2048" in error_of(reply, 400)["message"]


def test_what_needs_a_stored_response_is_told_why_it_cannot_have_one(edge):
    for needs in ({"previous_response_id": "r"}, {"background": True}, {"conversation": {"id": "c"}}):
        assert (
            error_of(edge.post("/v1/responses", {"model": "llama", **needs}), 400)["code"]
            == "responses_not_stored"
        )
    assert "are not stored" in error_of(edge.request("GET", "/v1/responses/r"), 404)["message"]
    fine = {"previous_response_id": None, "background": False, "store": True, "tools": [{"background": {}}]}
    assert edge.post("/v1/responses", {"model": "chat", **fine}).ok


@pytest.mark.parametrize("key", [None, "default"])
def test_health_needs_no_key_and_says_nothing(edge, key):
    reply = edge.request("GET", "/health", key=key)
    assert (reply.status_code, reply.text) == (200, "ok")
    assert edge.request("HEAD", "/health", key=key).ok and not edge.post("/health", {}, key=key).ok
