"""What the review says above the fold of changes to access, engines and quotas, from two checkouts."""

import pytest
import yaml

from inferstack.cli.main import main
from tests.unit.review.previews import CHAT, planned, review, step, stream

POOL = {"kind": "lws", "gpu": "H100-80GB", "gpusPerNode": 8}
LOCAL = {"kind": "hosts", "gpu": "H100-80GB", "hosts": ["localhost"]}
RUNAI = {"kind": "runai", "gpu": "H100-80GB", "project": "team"}
BALANCED = {"kubernetes": {"expose": "LoadBalancer"}}
INGRESS = {"expose": "Ingress", "host": "llm.example.com"}
SECRET = "pulumi-python:dynamic/inferstack:GeneratedSecret"


def checkout(folder, target=POOL, chat=None, edge=None, quotas=None, **secrets):
    config = {"targets": {"pool": target}, "deployments": {"chat": CHAT | (chat or {})}, "edge": edge or {}}
    config |= {key: {"secure": text} for key, text in secrets.items()}
    (folder / "policies").mkdir(parents=True)
    (folder / "policies/quotas.yaml").write_text(yaml.safe_dump(quotas or {}))
    file = folder / "Pulumi.prod.yaml"
    file.write_text(yaml.safe_dump({"config": {f"inferstack:{key}": value for key, value in config.items()}}))
    return file


@pytest.fixture
def reviewed(tmp_path, capsys):
    def run(before, after):
        base, change = checkout(tmp_path / "base", **before), checkout(tmp_path / "change", **after)
        main(
            [
                "review",
                str(change),
                "--offline",
                "--base",
                str(base),
                "--policy-pack",
                str(base.parent / "policies"),
            ]
        )
        return capsys.readouterr().out.partition("<details>")[0].replace("`", "")

    return run


WHO, OUTAGE, FITS = "changes who can call it", "causes an outage", "the plan fits"
CHANGES = {
    "a LoadBalancer": (
        {},
        {"edge": BALANCED},
        WHO,
        "inside the cluster only becomes any address, through the LoadB",
    ),
    "no source ranges": (
        {"edge": {"kubernetes": {"expose": "LoadBalancer", "sourceRanges": ["10.0.0.0/8"]}}},
        {"edge": BALANCED},
        WHO,
        "sourceRanges 10.0.0.0/8, through the LoadBalancer becomes any address",
    ),
    "TLS off": (
        {"edge": BALANCED},
        {"edge": {**BALANCED, "tls": {"enabled": False}}},
        OUTAGE,
        "[advisory] encrypted-",
    ),
    "TLS on": ({}, {"edge": {"tls": {"enabled": True}}}, OUTAGE, "call chat with plain HTTP"),
    "https off": (
        {"edge": {"kubernetes": INGRESS}},
        {"edge": {"kubernetes": {**INGRESS, "https": False}}},
        OUTAGE,
        "**TLS:** on, at the Ingress becomes off",
    ),
    "a new CA": (
        {"edge": BALANCED},
        {"edge": {**BALANCED, "tls": {"authorityRotation": "b"}}},
        OUTAGE,
        "generated CA",
    ),
    "no network policy": (
        {},
        {"target": {**POOL, "security": {"networkPolicy": False}}},
        WHO,
        "every pod in the",
    ),
    "a new key": ({}, {"edge": {"keys": {"search": {}}}}, WHO, "**Key search:** new"),
    "a key's limit": (
        {"edge": {"keys": {"search": {"requestsPerMinute": 6}}}},
        {"edge": {"keys": {"search": {}}}},
        WHO,
        "accepted, requestsPerMinute 6 becomes accepted",
    ),
    "a supplied key": ({}, {"apiKey": "v1:a"}, OUTAGE, "with the generated default key"),
    "another supplied key": (
        {"apiKey": "v1:a"},
        {"apiKey": "v1:b"},
        "may cut off clients",
        "apiKey is set anew",
    ),
    "a host's every address": (
        {"target": LOCAL},
        {"target": {**LOCAL, "edgeBindAddress": "0.0.0.0"}, "edge": {"tls": {"enabled": False}}},
        WHO,
        "its own machine only (127.0.0.1) becomes the network (0.0.0.0)",
    ),
    "the gate": (
        {"target": LOCAL},
        {"target": {**LOCAL, "rotation": {"gate": "b"}}},
        OUTAGE,
        "new gate credential",
    ),
    "Run:ai": (
        {"target": RUNAI},
        {"target": {**RUNAI, "authorizationType": "public"}},
        WHO,
        "anyone may call it",
    ),
    "remote code": ({}, {"chat": {"extraArgs": ["--trust-remote-code"]}}, FITS, "adds --trust-remote-code"),
    "a flag's value": (
        {"chat": {"extraArgs": ["--max-num-seqs", "8"]}},
        {"chat": {"extraArgs": ["--max-num-seqs=9"]}},
        FITS,
        "adds --max-num-seqs 9",
    ),
    "a served name": ({}, {"chat": {"servedName": "gpt"}}, OUTAGE, "**Served name:** chat becomes gpt"),
    "a body's size": ({}, {"edge": {"maxBodySize": "8Mi"}}, FITS, "the defaults becomes maxBodySize 8Mi"),
    "an engine": (
        {"chat": {"engineVersion": "0.19.0"}},
        {"chat": {"engineVersion": "0.20.0"}},
        FITS,
        "vllm 0.20.0",
    ),
    "an image": ({}, {"chat": {"image": "example.com/own:1.2.3"}}, FITS, "becomes example.com/own:1.2.3"),
    "a tag": ({"chat": {"revision": "release-1"}}, {"chat": {"revision": "release-2"}}, FITS, "@release-2**"),
    "protect": ({}, {"chat": {"protect": True}}, FITS, "protect is off becomes protect is on"),
    "a price": (
        {"target": {**POOL, "gpuHourlyCost": 3}},
        {"target": {**POOL, "gpuHourlyCost": 1}},
        FITS,
        "**Price of a GPU-hour:** 3 becomes 1",
    ),
    "the quotas' price": (
        {"target": {**POOL, "gpuHourlyCost": 3}, "quotas": {"gpuHourlyCosts": {"H100-80GB": 3}}},
        {
            "target": {**POOL, "gpuHourlyCost": 1},
            "chat": {"replicas": 2},
            "quotas": {"gpuHourlyCosts": {"H100-80GB": 3}},
        },
        FITS,
        "2,190 \u2192 **4,380**",
    ),
    "a claim": (
        {},
        {"target": {**POOL, "cache": {"existingClaim": "other"}}},
        FITS,
        "becomes the claim other",
    ),
    "a class": (
        {"target": {**POOL, "storageClass": "a"}},
        {"target": {**POOL, "storageClass": "b"}},
        "may be refused",
        "goes from a to b",
    ),
    "a pool": (
        {"quotas": {"namespaces": {"a": {"gpus": 16, "shares": {}}}}},
        {"quotas": {"namespaces": {"a": {"gpus": 1600, "shares": {}}}}},
        "changes the quotas",
        "namespaces.a.gpus from 16 to 1600",
    ),
    "a namespace": (
        {},
        {"target": {**POOL, "namespace": "b"}},
        OUTAGE,
        "an address in namespace inferstack-prod",
    ),
    "a Secret's certificate": (
        {"edge": {"tls": {"secretName": "a"}}},
        {"edge": {"tls": {"enabled": True}}},
        OUTAGE,
        "you chose",
    ),
    "Run:ai closed": (
        {"target": {**RUNAI, "authorizationType": "public"}},
        {"target": RUNAI},
        OUTAGE,
        "with no key",
    ),
    "the edge's image": (
        {},
        {"edge": {"kubernetes": {"image": "example.com/h:3.2.1"}}},
        FITS,
        "example.com/h:3.2.1",
    ),
    "a long value": (
        {"chat": {"extraArgs": ["--chat-template", "/data/templates/the/first.jinja"]}},
        {"chat": {"extraArgs": ["--chat-template", "/data/templates/the/second.jinja"]}},
        FITS,
        "adds --chat-template ...",
    ),
    "a limit": ({}, {"quotas": {"default": {"gpus": 3200}}}, "changes the quotas", "gpus from 32 to 3200"),
    "a level": (
        {},
        {"quotas": {"default": {"levels": {"all": "disabled"}}}},
        "the quotas",
        "mandatory to disabled",
    ),
}


@pytest.mark.parametrize(("before", "after", "verdict", "said"), CHANGES.values(), ids=CHANGES)
def test_it_is_said_above_the_fold(reviewed, before, after, verdict, said):
    comment = reviewed(before, after)
    assert verdict in comment.splitlines()[1] and said in comment, comment


def test_no_change_says_nothing_of_clients_but_names_the_rules_that_are_off(reviewed):
    same = {"edge": BALANCED, "quotas": {"default": {"levels": {"pinned-image": "disabled"}}}}
    comment = reviewed(same, same)
    assert "What changes" not in comment and "**Disabled for this stack:** pinned-image." in comment


def test_a_flags_secret_is_left_out(reviewed):
    assert "hunter22" not in reviewed({}, {"chat": {"extraArgs": ["--hf-token", "hunter22"]}})


def test_another_claim_is_a_download():
    other = planned("lws", {"chat": CHAT}, cache={"existingClaim": "other"})
    assert "**Downloads:**" in review(stream(planned("lws", {"chat": CHAT}), other))


def under_the_edge(type_, name, old, new, op):
    event = step(type_, name, old, new)
    urn = f"urn:pulumi:test::inferstack::inferstack:index:HaproxyEdge${type_}::{name}"
    event["resourcePreEvent"]["metadata"] |= {"urn": urn, "op": op}
    return event


@pytest.mark.parametrize(
    ("type_", "name", "verdict"),
    [
        (SECRET, "edge-key-search", "causes an outage"),
        ("kubernetes:core/v1:Secret", "pool-edge", "may cut off clients"),
        ("pulumi-python:dynamic/inferstack:Watcher", "edge-ready", "no changes"),
    ],
)
def test_a_preview_shows_that_a_secret_changes_though_not_how(type_, name, verdict):
    plan, inputs = planned("lws", {"chat": CHAT}), {"source": "inferstack:apiKeys", "given": "[secret]"}
    comment = review(stream(plan, plan, under_the_edge(type_, name, inputs, inputs, "update")))
    assert comment.splitlines()[1].endswith(verdict), comment


def test_a_removed_stack_file_says_what_keeps_running(tmp_path, capsys, monkeypatch):
    words = [
        "review",
        str(tmp_path / "Pulumi.prod.yaml"),
        "--offline",
        "--base",
        str(checkout(tmp_path / "base")),
    ]
    monkeypatch.delenv("DEPLOYED_STACKS", raising=False)
    assert main(words) == 0
    assert "with `chat` on 1 GPU, keeps running. Run `make down STACK=prod` first" in capsys.readouterr().out
    checkout(tmp_path / "change", quotas={"stacks": {"prod": {"gpus": 8}}}).rename(
        tmp_path / "change/Pulumi.dev.yaml"
    )
    assert main([words[0], str(tmp_path / "change/Pulumi.prod.yaml"), *words[2:]]) == 1
    assert "stacks.prod: names no stack" in capsys.readouterr().out
    monkeypatch.setenv("DEPLOYED_STACKS", '["acme/prod"]')
    assert main(words) == 1


def test_without_quotas_it_says_that_none_was_checked(tmp_path, capsys):
    file = checkout(tmp_path / "project").rename(tmp_path / "Pulumi.prod.yaml")
    assert main(["review", str(file), "--offline"]) == 0
    assert "No quota was checked" in capsys.readouterr().out
