import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings

from inferstack.edge.config import edge_files, uses_tls
from inferstack.edge.secret_files import EdgeSecrets, secret_file_names, secret_files
from inferstack.edge.values import Address, Backend, BackendSecrets, Site
from inferstack.errors import Refusal
from inferstack.spec.base import parse
from inferstack.spec.edge import Edge
from tests.unit.edge.strategies import served_names

SITE = Site("127.0.0.1", "127.0.0.1")
CHAT = Backend("chat", "chat", "ollama", (Address("127.0.0.1", 8000), Address("127.0.0.1", 8001)))
DIRECTIVE = "x\n  http-request allow"


def directives(served_name):
    edge = parse(Edge, {"keys": {"team": {"models": [served_name]}}, "defaultModel": served_name})
    files = edge_files(edge, [replace(CHAT, served_name=served_name)], SITE)
    lines = sorted(text.count("\n") for text in files.values())
    return re.sub(r"model[:-][\w.:-]+", "POOL", files["haproxy.cfg"], flags=re.ASCII), lines


@settings(
    max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
@given(served_names.filter(lambda name: ":" not in name))
def test_a_served_name_changes_no_directive_and_adds_no_line(name):
    assert directives(name) == directives("chat")


@pytest.mark.parametrize(
    "change",
    [
        {"name": DIRECTIVE},
        {"served_name": DIRECTIVE},
        {"served_name": ""},
        {"served_name": "x" * 201},
        {"served_name": "\ud800"},
        {"health_path": "/ready hdr a b"},
        {"tls_name": "gate verify none"},
        {"addresses": (Address("127.0.0.1 backup", 8000),)},
        {"addresses": (Address("fe80::1%a b", 8000),)},
    ],
    ids=ascii,
)
def test_a_backend_that_could_add_a_directive_is_refused(change):
    with pytest.raises(Refusal, match=r"^deployments"):
        edge_files(Edge(), [replace(CHAT, **change)], SITE)


@pytest.mark.parametrize(
    ("section", "path"),
    [
        ({"keys": {DIRECTIVE: {}}}, "edge.keys"),
        ({"sessionHeader": "a) if TRUE"}, "edge.sessionHeader"),
        ({"corsOrigins": ["https://a.test/chat"]}, "edge.corsOrigins.0"),
        ({"tls": {"hostNames": ["https://a.test"]}}, "edge.tls.hostNames.0"),
        ({"keys": {"team": {"models": []}}}, "edge.keys.team.models"),
        ({"maxBodySize": "1Gi"}, "edge.maxBodySize"),
        ({"port": 65535}, "edge: has port"),
        ({"port": 9000, "metricsPort": 9000}, "edge: has port"),
    ],
)
def test_bad_settings_are_refused_by_path(section, path):
    with pytest.raises(Refusal, match=f"^{path}"):
        parse(Edge, section, "edge")


def test_settings_as_people_write_them():
    edge = parse(Edge, {"keys": {"a": None, "b": {"models": "chat"}}, "corsOrigins": "HTTPS://A.test:443/"})
    assert list(edge.all_keys) == ["default", "a", "b"]
    assert (edge.keys["b"].models, edge.cors_origins) == (("chat",), ("https://a.test",))


def test_the_order_of_deployments_changes_no_file_and_every_name_suits_a_config_map():
    backends = [CHAT, replace(CHAT, name="b", engine="vllm", health_path="/health"), replace(CHAT, name="c")]
    files = edge_files(Edge(), backends, SITE)
    assert list(files.items()) == list(edge_files(Edge(), backends[::-1], SITE).items())
    assert all(re.fullmatch(r"[\w.-]+", name) for name in files)


def test_the_lua_filter_is_only_for_ollama():
    assert "filter lua" in edge_files(Edge(), [replace(CHAT, engine="ollama")], SITE)["haproxy.cfg"]
    assert "filter lua" not in edge_files(Edge(), [replace(CHAT, engine="vllm")], SITE)["haproxy.cfg"]


@pytest.mark.parametrize(
    ("tls", "by_default", "wanted"),
    [
        ({}, False, []),
        ({}, True, ["tls.crt", "tls.key"]),
        ({"enabled": False}, True, []),
        ({"hostNames": "llm.test"}, False, ["tls.crt", "tls.key"]),
        ({"secretName": "theirs"}, False, []),
    ],
)
def test_which_tls_files_are_ours(tls, by_default, wanted):
    edge, site = parse(Edge, {"tls": tls}), replace(SITE, tls_by_default=by_default)
    assert [name for name in secret_file_names(edge, [CHAT], site) if name.startswith("tls")] == wanted
    assert uses_tls(edge, site) == bool(wanted or "secretName" in tls)


def test_every_bad_secret_is_named_and_none_is_shown():
    keys = {"default": "sk-two words", "a": "sk-same", "b": "sk-same", "c": ""}
    gated = replace(CHAT, authenticated=True, tls_name="gate")
    with pytest.raises(Refusal) as refused:
        secret_files(Edge(), [gated], SITE, EdgeSecrets(keys, {"chat": BackendSecrets("sk-a\nb")}))
    assert [problem.path for problem in refused.value.problems] == [
        *("inferstack:apiKeys.b", "inferstack:apiKeys.c", "inferstack:apiKey"),
        *("deployments.chat", "deployments.chat"),
    ]
    assert "sk-" not in str(refused.value)
