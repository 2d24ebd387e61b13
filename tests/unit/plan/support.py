"""Builders that start from a valid stack, so that a test states only its difference."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.errors import Refusal
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_8B = "meta-llama/Llama-3.1-8B-Instruct"
LLAMA_70B = "meta-llama/Llama-3.3-70B-Instruct"
LLAMA_405B = "meta-llama/Llama-3.1-405B-Instruct"
H100 = {"kind": "lws", "gpu": "H100-80GB", "gpusPerNode": 8}
CPU = {"kind": "hosts", "gpu": "none", "hosts": ["localhost"]}
TINY = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 1024,
    "num_attention_heads": 8,
    "intermediate_size": 4096,
    "vocab_size": 32000,
    "max_position_embeddings": 4096,
}


def pool(gpu, gpus_per_node=1, nodes=None):
    return {"kind": "lws", "gpu": gpu, "gpusPerNode": gpus_per_node, "nodes": nodes}


def stack_of(deployments, target=H100):
    return parse(Stack, {"targets": {"prod": target}, "deployments": deployments})


def plan_many(deployments, target=H100, directory=Path("/nonexistent"), name=None):
    return plan_stack(stack_of(deployments, target), directory, name).deployments


def plan(model=LLAMA_8B, target=H100, directory=Path("/nonexistent"), **settings):
    return plan_many({"chat": {"model": model, **settings}}, target, directory)["chat"]


def refused(model=LLAMA_8B, target=H100, **settings):
    with pytest.raises(Refusal) as caught:
        plan(model, target, **settings)
    return caught.value


def shape(planned):
    it = planned.topology
    return it.tensor_parallel_size, it.pipeline_parallel_size, it.nodes, it.gpus_per_node


def figures_of(facts):
    """In a form that compares: a layer is equal only to itself."""
    figures = {field.name: getattr(facts, field.name) for field in dataclasses.fields(facts)}
    return figures | {name: [vars(it) for it in figures[name]] for name in ("layers", "draft_layers")}


def config_file(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder / "config.json")


def follow(fix, settings, target):
    """The settings and target after each alternative of a fix, read as its user would read it."""
    for sentence in re.split(r"\. Or ", fix.removesuffix(".")):
        new_settings, new_target = dict(settings), dict(target)
        for clause in sentence.split(", and "):
            verb, _, things = clause.partition(" ")
            assert verb.lower() in ("set", "remove"), fix
            for thing in things.split(" and "):
                key, _, value = thing.partition(" ")
                where = new_target if key.startswith("targets.") else new_settings
                if verb.lower() == "set":
                    where[key.rpartition(".")[2]] = value
                else:
                    del where[key]
        yield new_settings, new_target
