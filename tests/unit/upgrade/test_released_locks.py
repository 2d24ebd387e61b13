"""With a lock that the last release wrote, today's code and any later one run what that release ran.

A failure here is an upgrade that restarts users' replicas. Make the change a default in `plan/defaults.py`,
or keep the old value in `plan/lock/migration.py`.
"""

import copy
import json
import os
import subprocess
import sys

import pytest

from inferstack.checks.planning import plan_file
from inferstack.cli.main import main
from inferstack.plan.lock.old_figures import OldFigures, equivalent_config
from inferstack.plan.models.config_json import facts_from_config
from inferstack.plan.models.tensors import checkpoint_bytes
from tests.testbed.needs import ROOT
from tests.testbed.releases import NEW_DEFAULTS, later_release
from tests.unit.upgrade.fingerprints import fingerprints_of
from tests.unit.upgrade.record import CONFIGS, RECORD, write_case

CASES = json.loads(RECORD.read_text())
# Format 1 holds no config of a model that it could not size, so nothing is known of the hybrid.
MAY_TAKE_MEDIA = {"hub": {"vision", "hybrid"}}
A_NEW_PLANNER = (
    ("versions.py", 'VLLM = "', 'VLLM = "0.99.0"  # "'),
    ("versions.py", 'OLLAMA = "', 'OLLAMA = "0.32.99"  # "'),
    ("versions.py", 'PYTHON = "', 'PYTHON = "3.99.0"  # "'),
    ("versions.py", 'RAY = "', 'RAY = "2.99.0"  # "'),
    ("spec/deployment.py", 'kv_cache_dtype: Text = "auto"', 'kv_cache_dtype: Text = "fp8"'),
    ("plan/models/families.py", '"attn_layer_period": 8', '"attn_layer_period": 2'),
    ("plan/vllm/recipes.py", '{TOOLS: "llama3_json"}', '{TOOLS: "pythonic"}'),
    ("plan/models/quantization.py", "group=16, scale_bits=8", "group=16, scale_bits=12"),
)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def written(folder, stack):
    """With the changelog's step for whoever wants no restart of a model that may take media."""
    files = copy.deepcopy(CASES[stack]["files"])
    for name in MAY_TAKE_MEDIA.get(stack, ()):
        files[f"Pulumi.{stack}.yaml"]["config"]["inferstack:deployments"][name]["mediaDomains"] = "*"
    return write_case(folder / stack, stack, files)


def test_the_limit_on_media_restarts_only_the_models_that_may_take_any(tmp_path):
    now = fingerprints_of(write_case(tmp_path, "hub", CASES["hub"]["files"]))
    assert {name for name, runs in CASES["hub"]["runs"].items() if now[name] != runs} == MAY_TAKE_MEDIA["hub"]


@pytest.mark.parametrize("stack", CASES)
def test_it_runs_the_same_before_and_after_it_is_rewritten_as_format_2(stack, tmp_path):
    file = written(tmp_path, stack)
    lock = file.with_name(f"inferstack.{stack}.lock")
    assert json.loads(lock.read_text())["version"] == 1
    assert fingerprints_of(file) == CASES[stack]["runs"] != {}
    assert not [
        text for it in plan_file(file).deployments.values() for text in it.warnings if "lock:" in text
    ]

    assert main(["lock", str(file)]) == 0
    assert json.loads(lock.read_text())["version"] == 2
    lock.write_text(json.dumps(json.loads(lock.read_text()), sort_keys=True))  # as a formatter would
    assert fingerprints_of(file) == CASES[stack]["runs"]


def test_new_defaults_and_a_new_planner_change_nothing_locked_and_everything_else(tmp_path):
    later = later_release(tmp_path / "later", (*NEW_DEFAULTS, *A_NEW_PLANNER))

    def under_it(files):
        command = [sys.executable, "-m", "tests.unit.upgrade.fingerprints", *files]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | later.env))

    files = [written(tmp_path, stack) for stack in CASES]
    released = {stack: case["runs"] for stack, case in CASES.items()}
    assert under_it(files) == released
    assert [main(["lock", str(file)]) for file in files] == [0] * len(files)
    assert under_it(files) == released

    examples = [file for file in files if file.parent.name in ("dev", "prod", "openshift", "runai")]
    for file in examples:
        file.with_name(f"inferstack.{file.parent.name}.lock").unlink()
    assert not [stack for stack, runs in under_it(examples).items() if runs == released[stack]]


def test_an_edit_since_the_release_locked_it_plans_afresh_and_keeps_the_image(tmp_path, monkeypatch):
    monkeypatch.setattr("inferstack.versions.VLLM", "0.35.1")
    file = written(tmp_path, "model-config")
    (file.parent / "nvfp4.json").write_text(json.dumps(CONFIGS["dense"]))
    plans = plan_file(file).deployments
    assert (plans["nvfp4"].topology, plans["nvfp4"].engine_version) == (plans["dense"].topology, "0.35.0")
    stale = {name for name, it in plans.items() if any("planned afresh" in text for text in it.warnings)}
    assert stale == {"nvfp4", "on-a-claim"}


def test_stored_figures_become_a_config_of_the_same_model():
    models = CASES["hub"]["files"]["inferstack.hub.lock"]["models"]
    stored = {name.removeprefix("org/"): it["facts"] for name, it in models.items() if "facts" in it}
    assert len(stored) == len(CONFIGS) - 1
    for name, figures in stored.items():
        rebuilt = facts_from_config(equivalent_config(OldFigures.model_validate(figures)))
        real = facts_from_config(CONFIGS[name])
        assert checkpoint_bytes(rebuilt) == pytest.approx(checkpoint_bytes(real), rel=0.005), name
        for figure in (
            "caches",
            "context_limit",
            "unscaled_limit",
            "default_context",
            "rope_values",
            "experts",
        ):
            assert getattr(rebuilt, figure) == getattr(real, figure), (name, figure)


def test_a_released_lock_holds_no_tool_parser_until_one_is_asked_for(tmp_path):
    file = written(tmp_path, "kserve")
    held = plan_file(file).deployments["b"]
    assert held.parsers.tools is None and any("toolParser auto" in note for note in held.notes)
    stack = json.loads(file.read_text())
    stack["config"]["inferstack:deployments"]["b"]["toolParser"] = "auto"
    file.write_text(json.dumps(stack))
    assert [it.parsers.tools for it in plan_file(file).deployments.values()] == [None, "llama3_json"]


def test_a_side_file_that_the_release_did_not_read_corrects_the_figures_and_restarts_nothing(tmp_path):
    file = written(tmp_path, "folder")
    before = plan_file(file).deployments["a"].memory.weights_gib
    side = {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["lm_head"]}}
    (file.parent / "model" / "hf_quant_config.json").write_text(json.dumps(side))
    assert plan_file(file).deployments["a"].memory.weights_gib < 0.7 * before
    assert fingerprints_of(file) == CASES["folder"]["runs"]


def test_a_folder_whose_name_the_release_did_not_know_is_sized_and_runs_as_it_did(tmp_path):
    config = {
        "inferstack:targets": {"pool": {"kind": "lws", "gpu": "H200", "gpusPerNode": 8}},
        "inferstack:deployments": {"a": {"model": "pvc://c/Qwen3-32B-FP8", "tensorParallelSize": 2}},
    }
    entry = {"engineSettings": "9bca86d4c987", "layoutSettings": "3fa52530a4c2", "launcher": "native"}
    entry |= {"engineVersion": "0.35.0", "image": "vllm/vllm-openai:v0.35.0"}
    entry |= {"tensorParallelSize": 2, "pipelineParallelSize": 1}
    files = {
        "Pulumi.s.yaml": {"config": config},
        "inferstack.s.lock": {"version": 1, "deployments": {"a": entry}},
    }
    plan = plan_file(write_case(tmp_path, "s", files)).deployments["a"]
    assert plan.memory and (plan.max_model_len, plan.startup_timeout_seconds) == (None, 900)
