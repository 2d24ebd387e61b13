"""Tokens by key and model, for the replies of every API, however they are cut into reads."""

import itertools
import json
import random
import socket

import pytest

from inferstack.verify.completion import direct_session
from tests.integration.edge.replica import deployment
from tests.integration.edge.running import key_of
from tests.testbed.waiting import eventually

JSON, EVENTS, LINES = "application/json", "text/event-stream; charset=utf-8", "application/x-ndjson"
FORGED = {"usage": {"prompt_tokens": 9, "input_tokens": 9, "output_tokens": 9}, "eval_count": 9}
TEXT = json.dumps(FORGED) + '\n\ndata: {"usage":{"prompt_tokens":9}} \\ }]"'
_keys = itertools.count()


def dumped(value):
    return json.dumps(value, separators=(",", ":"))


def events(*documents):
    return "".join(f"event: e\ndata: {dumped(each)}\n\n" for each in documents)


def replies(given, made):
    """For each API: the route, the type and the text of a reply, and whether it has output."""
    usage, other = (
        {"prompt_tokens": given, "completion_tokens": made},
        {"input_tokens": given, "output_tokens": made},
    )
    delta, native = (
        {"choices": [{"text": TEXT}], "usage": None},
        {"prompt_eval_count": given, "eval_count": made},
    )
    response = {"tools": [FORGED], "usage": other, "metadata": FORGED}
    cached = {"input_tokens": given - 1, "cache_read_input_tokens": 1}
    return [
        (
            "/v1/chat/completions",
            JSON,
            json.dumps({"choices": [FORGED, TEXT], "usage": usage, "more": [FORGED] * 30}),
        ),
        (
            "/v1/completions",
            EVENTS,
            events(delta, delta, {"choices": [], "usage": usage}) + "data: [DONE]\n\n",
        ),
        ("/v1/responses", JSON, dumped(response)),
        (
            "/v1/responses",
            EVENTS,
            events({"response": {**response, "usage": None}}, delta, {"response": response}),
        ),
        ("/v1/messages", JSON, dumped({"content": [{"input": FORGED}], "usage": other})),
        (
            "/v1/messages",
            EVENTS,
            events(
                {"type": "message_start", "message": {"usage": {**cached, "output_tokens": 0}}},
                {"delta": {"text": TEXT}},
                {"type": "message_delta", "usage": {"output_tokens": made}},
                {"type": "message_stop"},
            ),
        ),
        ("/api/chat", JSON, dumped({"message": {"tool_calls": [FORGED], "content": TEXT}, **native})),
        ("/api/generate", LINES, f"{dumped({'message': FORGED})}\n{dumped({'response': TEXT, **native})}\n"),
    ]


@pytest.fixture(scope="module")
def site(shared_bench):
    replica = shared_bench.replica("a")
    backends = [
        deployment("chat", replica, engine="ollama", aliases=('gpt "4"',), context_tokens=500),
        deployment("rank", replica, served="rank", task="rerank"),
    ]
    keys = {f"k{number}": {} for number in range(12)} | {"thrifty": {"tokensPerMinute": 600}}
    return shared_bench.edge(backends, {"keys": keys}), replica


@pytest.fixture
def edge(site):
    return site[0]


@pytest.fixture
def key():
    return f"k{next(_keys)}"


def logged(edge, key, count):
    return eventually(lambda: len(own := [e for e in edge.access_log() if e["key"] == key]) == count and own)


def totals(edge, key, model="chat"):
    return [
        edge.metric(f"inferstack_{kind}_tokens_total", key=key, model=model) for kind in ("input", "output")
    ]


def test_a_thousand_mixed_replies_cut_anywhere_are_counted_exactly_and_arrive_whole(edge, key, shared_bench):
    chance, asked = random.Random(0), []
    for number in range(1000):
        given, made = chance.randint(2, 400), chance.randint(1, 400)
        route, kind, text = replies(given, made)[number % 8]
        cuts = sorted([0, len(text), *chance.sample(range(len(text)), 3), text.rindex(str(made)) + 1])
        asked.append((route, kind, text, [text[a:b] for a, b in itertools.pairwise(cuts)], given, made))

    def ask(some):
        session = direct_session()
        for route, kind, text, pieces, *_ in some:
            body = {"model": "chat", "as": kind, "reply": pieces}
            assert edge.post(route, body, key=key, session=session).text == text

    for call in [shared_bench.in_background(ask, asked[start::8]) for start in range(8)]:
        call.result()
    counted = sorted(
        (e["inputTokens"], e["outputTokens"], e["tokensEstimated"]) for e in logged(edge, key, 1000)
    )
    assert counted == sorted((given, made, False) for *_, given, made in asked)
    assert totals(edge, key) == [sum(each[column] for each in asked) for column in (4, 5)]


@pytest.mark.parametrize("wants_usage", [False, True])
def test_a_stream_is_asked_for_its_usage_which_only_a_client_that_asked_sees(site, key, wants_usage):
    edge, replica = site
    first, usage = (
        'data: {"choices":[{"text":"a"}]}\n\n',
        'data: {"choices":[],"usage":{"prompt_tokens":3}}\n\n',
    )
    body = {
        "model": "chat",
        "stream": True,
        "as": EVENTS,
        "reply": [first + usage[:20], usage[20:], "data: [DONE]\n\n"],
    }
    body |= {"stream_options": {"include_usage": True}} if wants_usage else {}
    assert (
        edge.post("/v1/chat/completions", body, key=key).text
        == first + usage * wants_usage + "data: [DONE]\n\n"
    )
    assert json.loads(replica.seen[-1].body)["stream_options"] == {"include_usage": True}
    assert logged(edge, key, 1)[0]["inputTokens"] == 3


@pytest.mark.parametrize(("pieces", "output"), [([events({"response": {"tools": FORGED}})] * 3, 3), ([], 0)])
def test_a_client_that_hangs_up_is_charged_an_estimate(site, key, pieces, output):
    edge, replica = site
    body = dumped({"model": "chat", "hold": True, **({"as": EVENTS, "reply": pieces} if pieces else {})})
    head = f"POST /v1/responses HTTP/1.1\r\nHost: x\r\nx-api-key: {key_of(key)}\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", edge.port)) as client:
        client.sendall((head + body).encode())
        eventually(lambda: replica.running)
        read = b""
        while read.count(b"data:") < output:
            read += client.recv(4096)
    (line,) = logged(edge, key, 1)
    assert (line["inputTokens"], line["outputTokens"], line["tokensEstimated"]) == (
        len(body) // 4,
        output,
        True,
    )


def test_an_error_and_a_count_cost_nothing_and_a_score_costs_its_input(edge, key):
    reply = {"model": "rank", "as": JSON, "reply": [dumped({"usage": {"total_tokens": 7}})]}
    for route, more in (("/v1/rerank", {"status": 400}), ("/tokenize", {}), ("/v1/rerank", {})):
        edge.post(route, reply | more, key=key)
    assert [line["inputTokens"] for line in logged(edge, key, 3)] == [0, 0, 7]
    assert totals(edge, key, "rank") == [7, 0]


def test_a_key_that_has_spent_its_tokens_waits_for_as_long_as_it_is_told(edge):
    route, kind, text = replies(500, 150)[0]
    body = {"model": 'gpt "4"', "as": kind, "reply": [text]}
    assert edge.post(route, body, key="thrifty").ok
    logged(edge, "thrifty", 1)
    refused = edge.post(route, body, key="thrifty")
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "token_limit_exceeded")
    assert 3 <= int(refused.headers["Retry-After"]) <= 6
    assert edge.post(route, body).ok and edge.request("GET", "/v1/models", key="thrifty").ok
    assert totals(edge, "thrifty", r"gpt \"4\"") == [500, 150]


@pytest.mark.parametrize("member", ['"stream":1', '"stream":"true"', '"str\\u0065am":"yes"'])
def test_a_stream_by_another_spelling_is_refused(edge, member):
    assert edge.post("/v1/completions", f'{{"model":"chat",{member}}}').status_code == 400


def test_a_stream_with_no_usage_is_charged_by_its_size_unless_it_is_an_error(edge, key):
    for event in ({"choices": [{"text": "word " * 2000}]}, {"error": {"message": "too long"}}):
        edge.post(
            "/v1/completions",
            {"model": "chat", "as": EVENTS, "reply": [f"data: {dumped(event)}\n\n"]},
            key=key,
        )
    long, failed = logged(edge, key, 2)
    assert long["outputTokens"] > 2000 and (failed["inputTokens"], failed["outputTokens"]) == (0, 0)


def test_only_an_embedding_may_ask_to_be_cut(site):
    edge, replica = site
    for route, asked, sent in (
        ("/api/embed", True, True),
        ("/api/embed", None, False),
        ("/api/chat", True, False),
    ):
        edge.post(route, {"model": "chat", "truncate": asked})
        assert json.loads(replica.seen[-1].body)["truncate"] is sent
