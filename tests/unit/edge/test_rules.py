from pathlib import Path

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.errors import Refusal
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack

LOCAL = {"kind": "hosts", "hosts": ["localhost"], "gpu": "none"}


def plan(edge, **deployments):
    models = {
        name: {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", **rest} for name, rest in deployments.items()
    }
    return plan_stack(
        parse(Stack, {"targets": {"local": LOCAL}, "deployments": models, "edge": edge}), Path()
    )


@pytest.mark.parametrize(
    ("edge", "deployment", "said"),
    [
        (
            {"keys": {"team": {"models": ["chta"]}}},
            {},
            r"edge.keys.team.models: 'chta'.*\n  Did you mean chat",
        ),
        ({"keys": {"team": {"models": ["chat"]}}}, {"servedName": "smol"}, "Use its servedName, smol"),
        ({"defaultModel": "chat"}, {}, "edge.defaultModel: 'chat' is not a model that Ollama serves"),
        (
            {"tls": {"secretName": "tls"}},
            {},
            "edge.tls.secretName: is not supported on a target of kind hosts",
        ),
        ({}, {"servedName": "a\tb"}, "deployments.chat.servedName"),
    ],
)
def test_refusals(edge, deployment, said):
    with pytest.raises(Refusal, match=said):
        plan(edge, chat=deployment)


@pytest.mark.parametrize(
    ("edge", "canary", "said"),
    [
        ({"balance": "leastconn"}, {"weight": 5}, "whatever their weights"),
        ({}, {"maxModelLen": 512}, "over 512 tokens"),
        ({}, {"servedName": "other", "weight": 0}, "answers 503"),
        ({"keys": {"default": {"models": ["chat"]}}}, {"servedName": "other"}, "No key may use other"),
    ],
)
def test_warnings(edge, canary, said):
    def warnings(planned):
        return "\n".join(warning for each in planned.deployments.values() for warning in each.warnings)

    assert said in warnings(plan(edge, chat={}, canary={"servedName": "chat", **canary}))
    assert said not in warnings(plan({}, chat={}, canary={"servedName": "chat"}))
