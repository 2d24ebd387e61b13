import json

import pytest
import yaml

from inferstack.cli.main import main
from tests.unit.plan.support import H100, LLAMA_70B, LLAMA_405B


@pytest.fixture
def stack_file(tmp_path):
    config = {
        "inferstack:targets": {"prod": H100 | {"gpuHourlyCost": 2.5}},
        "inferstack:deployments": {"llama": {"model": LLAMA_405B}},
    }
    (tmp_path / "Pulumi.prod.yaml").write_text(yaml.safe_dump({"config": config}))
    return str(tmp_path / "Pulumi.prod.yaml")


def test_json(stack_file, capsys):
    assert main(["plan", stack_file, "--json"]) == 0
    llama = json.loads(capsys.readouterr().out)["deployments"]["llama"]
    assert llama["topology"] == {
        "tensorParallelSize": 8,
        "pipelineParallelSize": 2,
        "dataParallelSize": 1,
        "nodes": 2,
        "gpusPerNode": 8,
        "replicas": 1,
        "totalGpus": 16,
        "launcher": "native",
    }
    assert set(llama["memory"]) == {"weightsGiB", "kvCacheGiB", "kvCacheTokens", "maxConcurrency"}


def test_text(stack_file, capsys):
    assert main(["plan", stack_file]) == 0
    text = capsys.readouterr().out
    for words in (
        "TP 8 x PP 2 on 2 nodes",
        "[####",
        "weights 47.3",
        "40.00 an hour",
        "TP 8 x PP 1: the weights",
    ):
        assert words in text


def test_flags_need_no_file(capsys):
    assert main(["plan", "--model", LLAMA_70B, "--gpu", "h100 80gb", "--max-model-len", "8k"]) == 0
    assert "TP 2 x PP 1 on 1 node" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "start"),
    [
        ([], "There is nothing to plan"),
        (["absent.yaml"], "absent.yaml: cannot be read"),
        (["absent.yaml", "--gpu", "T4"], "A stack file cannot be combined"),
        (
            ["--model", LLAMA_70B, "--gpu", "H100", "--tensor-parallel-size", "3"],
            "--tensor-parallel-size: 3 does",
        ),
    ],
)
def test_a_refusal_exits_2(words, start, capsys):
    assert main(["plan", *words]) == 2
    printed = capsys.readouterr()
    assert printed.err.startswith(start) and not printed.out


def test_flags_name_parsers_and_trust_a_models_code(capsys):
    words = ["plan", "--model", "moonshotai/Kimi-K2-Instruct", "--gpu", "H200", "--tool-parser", "hermes"]
    assert main(words) == 2
    assert capsys.readouterr().err.startswith("--trust-remote-code: ")
    assert main([*words, "--trust-remote-code"]) == 0
    assert "hermes for tool calls" in capsys.readouterr().out
