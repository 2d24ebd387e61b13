import json

import pytest

from benchmarks.planner_speed import alias_bomb
from inferstack.errors import Refusal
from inferstack.spec.documents import parse_json
from inferstack.spec.load import load_stack, stack_from_config
from inferstack.spec.scalars import quantity_bytes

CLEAN = """\
encryptionsalt: v1:abc
config:
  aws:region: eu-west-1
  inferstack:targets:
    prod:
      kind: lws
      gpu: H100-80GB
  inferstack:deployments:
    chat:
      model: org/model
  inferstack:hfToken: {secure: v1:xyz}
  inferstack:apiKeys: {team: {secure: v1:xyz}}
"""


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "Pulumi.test.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_stack(tmp_path / "Pulumi.test.yaml")

    return read


def with_setting(line):
    return CLEAN.replace("org/model\n", f"org/model\n      {line}\n")


@pytest.mark.parametrize(
    "text",
    [CLEAN.replace("\n", "\r\n"), CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), f"---\n{CLEAN}---\n"],
    ids=["crlf", "bom", "utf-16", "markers"],
)
def test_a_file_reads_the_same_however_it_was_saved(load, text):
    assert load(text) == load(CLEAN)


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("maxModelLen: 32k", "max_model_len", 32768),
        ("maxModelLen: 128 K", "max_model_len", 131072),
        ("maxModelLen: 32,768", "max_model_len", 32768),
        ("maxModelLen: 1e5", "max_model_len", 100000),
        ('replicas: "8"', "replicas", 8),
        ("backup: yes", "backup", True),
        ("servedName: no", "served_name", "no"),
        ("env: {A: on, B: 1:30, C: 7, D: true}", "env", {"A": "on", "B": "1:30", "C": "7", "D": "true"}),
        ("<<: [{replicas: 2, model: x}, {replicas: 3}]", "replicas", 2),
    ],
)
def test_a_value_means_what_its_writer_meant(load, line, field, value):
    chat = load(with_setting(line)).deployments["chat"]
    assert (getattr(chat, field), chat.model) == (value, "org/model")


@pytest.mark.parametrize(("size", "count"), [("2TB", 2 * 10**12), ("500 GiB", 500 * 2**30)])
def test_sizes(load, size, count):
    assert (
        quantity_bytes(
            load(with_setting(f"resources: {{memory: {size}}}")).deployments["chat"].resources.memory
        )
        == count
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (with_setting("model: other"), ":11: repeats the key 'model'"),
        (with_setting("revision: 0123"), "reads as octal"),
        (with_setting("revision: 1.10"), "arrives as 1.1"),
        (with_setting("revision: 2024-08-26"), "unquoted date"),
        (with_setting("engineVersion: 0.20"), "loses trailing zeros"),
        (with_setting("maxModelLen: 32.000"), "no separator"),
        (with_setting("replicas: true"), "is not a number"),
        (with_setting("servedName: \u201cchat\u201d"), "curly quotes"),
        (with_setting("servedName: chat\u200b"), "U+200B"),
        (with_setting("replicas:\u00a02"), ":11: has a no-break"),
        (with_setting("replica: 2"), "Did you mean replicas?"),
        (with_setting("env: {KEY: {secure: v1:xyz}}"), "nested secret"),
        (with_setting("revision: !!python/object:os.system x"), "YAML tag"),
        (CLEAN.replace("      gpu", "\tgpu"), "no tab"),
        (CLEAN.replace("inferstack:deployments", "inferstack:deployment"), "Did you mean deployments?"),
        (
            CLEAN.replace("inferstack:deployments", "inferstak:deployments"),
            "Did you mean inferstack:deployments?",
        ),
        (CLEAN.replace("inferstack:deployments", "deployments"), "Did you mean inferstack:deployments?"),
        (
            CLEAN.replace("  inferstack:deployments", "inferstack:deployments").split("  inferstack:hf")[0],
            "outside `config`",
        ),
        (f"{CLEAN}---\n{CLEAN}", "second document"),
        ("name: project\n", "not a Pulumi stack file"),
        ("# caf\xe9\n".encode("latin-1"), "not UTF-8"),
        (alias_bomb(), "aliases expanded"),
        ("config: &a [*a]", "no finished anchor"),
        ("config: " + "[" * 100_000, "nested deeper"),
        ("#" * (2**20 + 1), "over the limit of 1 MiB"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_what_could_be_misread_is_refused_with_its_cause(load, text, words):
    with pytest.raises(Refusal) as caught:
        load(text)
    assert words in str(caught.value)


def test_the_run_time_form_gives_the_same_stack(load):
    config = {
        "aws:region": "eu-west-1",
        "inferstack:targets": json.dumps({"prod": {"kind": "lws", "gpu": "H100-80GB"}}),
        "inferstack:deployments": json.dumps({"chat": {"model": "org/model"}}),
        "inferstack:hfToken": "{not json",
    }
    assert stack_from_config(config, ["inferstack:hfToken"]) == load(CLEAN)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("inferstack:apiKey: sk-plain", "inferstack:apiKey: is in plain text"),
        ("inferstack:tlsPrivateKey: {a: {secure: v1:x}, b: sk-plain}", "is in plain text"),
        ("serving:deployments: {}", "Did you mean inferstack:deployments?"),
        ("serving:apiKey: {secure: v1:x}", "Did you mean inferstack:apiKey?"),
        ("kubernetes:context: eu", "Set targets.prod.context"),
        ("kubernetes:kubeconfig: eu.yaml", "does not apply to targets.prod"),
    ],
)
def test_what_would_leak_or_be_ignored_is_refused(load, tmp_path, line, said):
    (tmp_path / "Pulumi.yaml").write_text("name: serving")
    with pytest.raises(Refusal) as refusal:
        load(f"{CLEAN}  {line}\n")
    assert said in str(refusal.value) and "sk-plain" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "said"), [('{"a": "b', "it ends too soon"), ("{\n<<<<<<< HEAD\n}", "a merge conflict")]
)
def test_damaged_json_is_named_for_what_it_is(text, said):
    with pytest.raises(Refusal, match=said):
        parse_json(text, "the lock")
