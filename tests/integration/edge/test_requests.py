"""What one request gets: routes, models, keys, errors, CORS and the log."""

import http.client
import json
import time
from types import SimpleNamespace

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferstack.verify.completion import direct_session
from tests.integration.edge.replica import deployment
from tests.integration.edge.running import key_of
from tests.testbed.waiting import eventually

ODD_NAME = "org/Mod\u00e8le 8B#'\"\\%[src]${HOME},\U0001f999"
MODELS = ["chat", "idle", "llama", "mixed", ODD_NAME, "zephyr"]
CHAT = "/v1/chat/completions"
MEBIBYTE = 2**20


@pytest.fixture(scope="module")
def site(shared_bench):
    names = ["chat", "odd", "llama", "zephyr", "gpu", "cpu"]
    replicas = dict(zip(names, shared_bench.replicas(names), strict=True))
    backends = [
        deployment("chat", replicas["chat"]),
        deployment("odd", replicas["odd"], served=ODD_NAME),
        deployment("idle", served="idle"),
        deployment("llama", replicas["llama"], served="llama", engine="ollama"),
        deployment("zephyr", replicas["zephyr"], served="zephyr", engine="ollama"),
        deployment("gpu", replicas["gpu"], served="mixed"),
        deployment("cpu", replicas["cpu"], served="mixed", engine="ollama"),
    ]
    keys = {
        "narrow": {"models": ["zephyr"]},
        "operator": {"allowOllamaOverrides": True},
        "slow": {"requestsPerMinute": 3},
        "brisk": {"requestsPerMinute": 30},
        "single": {"maxConcurrentRequests": 2},
    }
    edge = shared_bench.edge(backends, {"keys": keys, "corsOrigins": ["https://App.example.com/"]})
    return SimpleNamespace(edge=edge, all=list(replicas.values()), **replicas)


@pytest.fixture
def edge(site):
    return site.edge


def error_of(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["Content-Type"] == "application/json"
    error = reply.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error


def test_the_openai_client_lists_models_and_understands_refusals(edge):
    def client(key):
        plain = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{edge.url}/v1", api_key=key, max_retries=0, http_client=plain)

    ours = client(key_of("default"))
    assert [model.id for model in ours.models.list()] == MODELS
    assert ours.models.retrieve(ODD_NAME).id == ODD_NAME
    assert (
        ours.chat.completions.create(model="chat", messages=[{"role": "user", "content": "Hi"}]).model
        == "chat"
    )
    with pytest.raises(openai.NotFoundError, match="chat, idle, llama"):
        ours.chat.completions.create(model="gpt-4", messages=[])
    with pytest.raises(openai.NotFoundError):
        ours.models.retrieve("gpt-4")
    with pytest.raises(openai.AuthenticationError):
        client("sk-wrong").models.list()


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer nope", "Basic " + key_of("default")])
def test_nothing_is_answered_without_a_key(edge, header):
    headers = {} if header is None else {"Authorization": header}
    for reply in (
        edge.chat(key=None, headers=headers),
        edge.request("GET", "/v1/models", key=None, headers=headers),
    ):
        assert error_of(reply, 401)["code"] == "invalid_api_key"


def test_the_key_stops_at_the_edge_and_the_rest_arrives(site, edge):
    body = b'\xef\xbb\xbf\r\n{ "model" : "llama",\r\n\t"prompt": "caf\xc3\xa9" }\r\n'
    headers = {"X-Api-Key": key_of("default"), "Origin": "https://app.example.com", "X-Request-Id": "7"}
    headers["X-data-parallel-rank"] = "1"
    assert edge.post("/v1/completions", body, headers=headers).ok
    seen = site.llama.seen[-1]
    assert seen.body == body
    assert key_of("default") not in str(seen.headers)
    assert not {"origin", "x-data-parallel-rank"} & {name.lower() for name in seen.headers}
    wanted = {"Host": "localhost", "X-Request-Id": "7", "Content-Type": "application/json"}
    assert {name: seen.headers[name] for name in wanted} == wanted


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("text", ["a" * MEBIBYTE, '\u4e2d"\n' * 400_000], ids=["1MB", "4MB-of-escapes"])
def test_a_long_body_with_the_model_last(site, edge, text, chunked):
    body = json.dumps({"messages": [{"role": "user", "content": text}], "model": "zephyr"}).encode()
    pieces = (body[start : start + 999] for start in range(0, len(body), 999))
    assert edge.post(CHAT, pieces if chunked else body).json()["replica"] == "zephyr"
    assert site.zephyr.seen[-1].body == body


@pytest.mark.parametrize("chunked", [False, True])
def test_the_body_limit_is_exact(edge, chunked):
    def send(size):
        body = b'{"model": "chat"}'.rjust(size)
        return edge.post(CHAT, iter([body]) if chunked else body)

    assert send(16 * MEBIBYTE).ok
    assert error_of(send(16 * MEBIBYTE + 1), 413)["code"] == "request_too_large"
    assert "edge.maxBodySize" in error_of(send(40 * MEBIBYTE), 413)["message"]


def test_a_huge_header_does_not_let_a_larger_body_through(edge):
    body = b'{"model": "chat"}'.ljust(19 * MEBIBYTE)
    assert error_of(edge.post(CHAT, iter([body]), headers={"X-Padding": "x" * 50_000}), 413)
    with direct_session() as session:  # only a connection that has shown a key is read further
        assert edge.chat(session=session).status_code == 200
        padded = {"X-Padding": "x" * 900_000}
        assert error_of(edge.post(CHAT, iter([body]), headers=padded, session=session), 413)


@pytest.mark.parametrize(
    "spelled",
    [
        json.dumps(ODD_NAME),
        json.dumps(ODD_NAME, ensure_ascii=False),
        json.dumps(ODD_NAME).replace("/", r"\/"),
    ],
)
def test_every_json_spelling_of_a_name_is_that_name(edge, spelled):
    assert edge.post(CHAT, f'{{"model":{spelled}}}'.encode()).json()["replica"] == "odd"


_TEXT = st.sampled_from(["model", '"model":"llama"', "\\", '"', "}", "]", "\u4e2d"]) | st.text(max_size=6)
_KEYS = st.sampled_from(["messages", "input", "prompt", "role", "content", "models", "x"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | _TEXT | st.sampled_from(["system", "llama"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS | _TEXT, inner, max_size=3),
    max_leaves=8,
)


def test_the_edge_reads_the_model_that_a_json_parser_reads(edge):
    session = direct_session()

    @settings(max_examples=100, deadline=None, derandomize=True, database=None)
    @given(st.dictionaries(_KEYS, _VALUES), st.integers(0, 7), st.sampled_from([None, 0, 2]), st.booleans())
    def check(others, position, indent, ascii_only):
        members = list(others.items())
        members.insert(position, ("model", "zephyr"))
        body = json.dumps(dict(members), indent=indent, ensure_ascii=ascii_only).encode()
        assert edge.post(CHAT, body, session=session).json().get("replica") == "zephyr"

    check()


def test_deep_tool_schemas_and_many_messages_are_routed(edge):
    tools = json.loads('{"items":[' * 40 + "]}" * 40)
    messages = [{"content": "a", "role": "system"}] * 20_000 + [{"role": "user", "content": "b"}] * 20_000
    assert edge.post(CHAT, {"tools": tools, "messages": messages, "model": "chat"}).ok


@pytest.mark.parametrize(
    "body",
    [
        '{"model":"zephyr","model":"llama"}',
        '{"model":"zephyr","Model":"llama"}',
        '{"model":"zephyr","\\u006dodel":"llama"}',
        '{"model":"zephyr"}{"model":"llama"}',
        '{"model":["zephyr"]}',
        '{"model":"zephyr"',
        '[{"model":"zephyr"}]',
        '{"model":"zephyr","x":' + "[" * 200_000,
        "",
    ],
    ids=lambda body: body[:40],
)
def test_a_body_that_parsers_could_read_differently_is_refused(edge, body):
    assert error_of(edge.post(CHAT, body.encode(), key="narrow"), 400)["code"] == "invalid_body"


def test_a_missing_model_and_an_empty_pool(edge):
    for body in {"messages": [{"model": "chat"}]}, {"prompt": "chat"}:
        assert error_of(edge.post(CHAT, body), 400)["code"] == "missing_model"
    reply = edge.chat("idle")
    assert error_of(reply, 503)["code"] == "model_unavailable"
    assert reply.headers["Retry-After"]


def test_a_key_neither_uses_nor_learns_of_other_models(edge):
    assert edge.chat("zephyr", key="narrow").ok
    assert [m["id"] for m in edge.request("GET", "/v1/models", key="narrow").json()["data"]] == ["zephyr"]
    unknown = error_of(edge.chat("nonesuch", key="narrow"), 404)
    assert unknown["message"].endswith("Its models are: zephyr.")
    for reply in (
        edge.chat("chat", key="narrow"),
        edge.post("/api/chat", {"model": "chat"}, key="narrow"),
        edge.post("/api/chat", {"model": "mixed"}, key="narrow"),
        edge.post("/api/inference", {"model": "llama", "prompt": "Hi"}, key="narrow"),
        edge.request("GET", "/v1/models/chat", key="narrow"),
    ):
        assert error_of(reply, 404) == unknown


@pytest.mark.parametrize(
    "target",
    [
        *(
            "/invocations",
            "/api/pull",
            "/api/create",
            "/api/delete",
            "/api/copy",
            "/sleep",
            "/metrics",
            "/ready",
        ),
        *(
            "//api/pull",
            "/API/PULL",
            "/api/%70ull",
            "/api/chat/../pull",
            "/api/chat/%2e%2e/pull",
            "/api/chat/",
        ),
        *("/v1/../invocations", "/v1/completions;/../../invocations", "/invocations?/v1/completions"),
        *("/v1/models/../../api/pull", "http://localhost/api/pull", "/v1/load_lora_adapter"),
    ],
)
def test_no_other_route_reaches_an_engine(site, edge, target):
    before = sum(len(replica.seen) for replica in site.all)
    for method in "POST", "DELETE", "GET":
        connection = http.client.HTTPConnection("127.0.0.1", edge.port, timeout=30)
        connection.request(
            method, target, '{"model":"llama"}', {"Authorization": f"Bearer {key_of('default')}"}
        )
        assert connection.getresponse().status == 404
        connection.close()
    assert sum(len(replica.seen) for replica in site.all) == before


def test_a_route_takes_only_post(edge):
    assert error_of(edge.request("DELETE", "/api/chat", json={"model": "llama"}), 405)


def test_ollamas_routes_go_only_to_ollama(edge):
    for route in "/api/generate", "/api/chat", "/api/embed":
        replies = [edge.post(route, {"model": "mixed", "prompt": str(number)}) for number in range(8)]
        assert {reply.json()["replica"] for reply in replies} == {"cpu"}
    assert {edge.chat("mixed", str(number)).json()["replica"] for number in range(30)} == {"cpu", "gpu"}
    assert edge.post("/api/chat", {"model": "llama:latest"}).ok
    assert "under /v1" in error_of(edge.post("/api/chat", {"model": "chat"}), 404)["message"]


@pytest.mark.parametrize(
    "extra",
    [{"keep_alive": 0}, {"KEEP_ALIVE": "1s"}, {"options": {"num_ctx": 10**6}}, {"Options": {"num_gpu": 0}}],
)
def test_only_a_trusted_key_can_unload_or_resize_ollamas_model(edge, extra):
    body = {"model": "llama", "prompt": "Hi", **extra}
    assert error_of(edge.post("/api/generate", body), 400)["code"] == "override_not_allowed"
    assert edge.post("/api/generate", body, key="operator").ok


def test_sampling_options_and_nulls_pass(edge):
    options = {"temperature": 0.5, "stop": ["}"], "num_predict": -1, "num_ctx": None}
    assert edge.post("/api/generate", {"model": "llama", "keep_alive": None, "options": options}).ok


@pytest.mark.parametrize(
    ("body", "key", "model"),
    [
        ({}, "default", "llama"),
        ({"model": None}, "default", "llama"),
        ({"model": ""}, "default", "llama"),
        ({"model": "zephyr"}, "default", "zephyr"),
        ({}, "narrow", "zephyr"),
    ],
)
@pytest.mark.parametrize("chunked", [False, True])
def test_simple_inference_fills_in_the_model(site, edge, body, key, model, chunked):
    sent = json.dumps({"prompt": "Why? }" * 20_000, "stream": True, **body}).encode() + b"\n"
    reply = edge.post("/api/inference", iter([sent[:9], sent[9:]]) if chunked else sent, key=key)
    first, last = map(json.loads, reply.iter_lines())
    assert (first["replica"], first["model"], last) == (model, model, {"done": True})
    seen = getattr(site, model).seen[-1]
    assert (seen.target, json.loads(seen.body)["prompt"]) == ("/api/generate", "Why? }" * 20_000)


@pytest.mark.parametrize("body", [b"", b"{}", b'{"prompt":""}', b'{"prompt":7}', b'{"x":{"prompt":"a"}}'])
def test_simple_inference_needs_a_prompt(edge, body):
    assert error_of(edge.post("/api/inference", body), 400)["code"] == "missing_prompt"


def test_the_rate_limit_is_per_key(edge):
    replies = [edge.chat(key="slow") for _ in range(5)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429, 429]
    assert error_of(replies[-1], 429)["code"] == "rate_limit_exceeded"
    assert 0 < int(replies[-1].headers["Retry-After"]) <= 20
    assert edge.chat().ok


def test_retry_after_is_true_and_refused_requests_cost_nothing(edge):
    session = direct_session()
    replies = [edge.chat(key="brisk", session=session) for _ in range(60)]
    assert all(reply.ok for reply in replies[:30])
    refused = next(reply for _ in range(100) if not (reply := edge.chat(key="brisk")).ok)
    assert refused.headers["Retry-After"] in ("1", "2")
    time.sleep(int(refused.headers["Retry-After"]))
    assert edge.chat(key="brisk").ok


def test_the_concurrency_limit_counts_open_streams(site, edge):
    streams = [edge.chat(key="single", body={"stream": True, "hold": True}, stream=True) for _ in range(2)]
    assert all(stream.ok for stream in streams)
    refused = edge.chat(key="single")
    assert error_of(refused, 429)["code"] == "concurrency_limit_exceeded"
    assert refused.headers["Retry-After"] == "1"
    assert edge.chat().ok
    site.chat.release()
    assert all(b"done" in stream.content for stream in streams)
    assert edge.chat(key="single").ok


def test_cors_admits_only_the_listed_origin(edge):
    def preflight(origin):
        headers = {"Origin": origin, "Access-Control-Request-Headers": "authorization, x-stainless-os"}
        return edge.request("OPTIONS", CHAT, key=None, headers=headers)

    ours = "https://app.example.com"
    assert preflight(ours).status_code == 204
    assert preflight(ours).headers["Access-Control-Allow-Headers"] == "authorization, x-stainless-os"
    for reply in (
        preflight(ours),
        *(edge.chat(key=key, headers={"Origin": ours}) for key in ("default", None)),
    ):
        assert reply.headers["Access-Control-Allow-Origin"] == ours
    assert "Access-Control-Allow-Origin" not in preflight("https://app.example.com.other.test").headers


def test_the_log_and_metrics_name_the_caller_but_hold_no_text_of_theirs(edge):
    edge.chat("private-words")
    edge.post(f"/private-words?key={key_of('default')}", {})
    edge.chat(key="private-words")
    edge.chat(ODD_NAME, "private-words", key="operator", body={"seconds": 0.1})
    (line,) = eventually(
        lambda: [e for e in edge.access_log() if (e["key"], e["model"]) == ("operator", ODD_NAME)]
    )
    assert (line["route"], line["backend"], line["status"]) == (CHAT, "odd.0", 200)
    assert line["totalMs"] >= 90 and line["firstByteMs"] >= 90
    assert edge.metric("haproxy_server_http_responses_total", server="odd.0", code="2xx") >= 1
    written = (
        edge.log_file.read_text() + edge.private("/metrics").text + (edge.folder / "keys.map").read_text()
    )
    assert "private-words" not in written
    assert key_of("") not in written
    assert edge.private("/v1/models").status_code == 404
