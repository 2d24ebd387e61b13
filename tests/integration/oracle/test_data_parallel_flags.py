"""The command line for DeepSeek on two nodes of H200, against vLLM's own parser and its recipe."""

import json
import re
import shlex
import subprocess

import pytest

from inferstack import versions
from inferstack.engines.scripts import rank
from inferstack.engines.vllm import vllm_launch
from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.testbed import data_parallel
from tests.unit.plan.support import plan, pool
from tools.vllm_tables.recipes import recipes
from tools.vllm_tables.sources import Source

pytestmark = pytest.mark.thorough

MODEL = "deepseek-ai/DeepSeek-R1"
_PLACES = """
import json, sys
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import make_arg_parser, validate_parsed_serve_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

found = []
for words in json.loads(sys.argv[1]):
    given = make_arg_parser(FlexibleArgumentParser()).parse_args(words)
    validate_parsed_serve_args(given)
    given.model, given.max_model_len = given.model_tag, 256
    it = AsyncEngineArgs.from_cli_args(given).create_engine_config(headless=given.headless).parallel_config
    place = [getattr(it, f"data_parallel_{name}") for name in ("size", "size_local", "rank", "master_ip")]
    found.append([*place, it.enable_expert_parallel, it.all2all_backend, given.api_server_count])
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def launch():
    # The ranks' places do not depend on the model, so a tiny one stands in for its files.
    planned = plan(MODEL, pool("H200", 8, 2), dataParallelSize=16, expertParallel=True)
    return vllm_launch(planned, str(data_parallel.model()))


def test_vllm_gives_each_node_its_eight_ranks(launch, monkeypatch):
    for name, value in {**launch.env, "INFERSTACK_ADDRESS": "127.0.0.1"}.items():
        if name.startswith("INFERSTACK_"):
            monkeypatch.setenv(name, value)
    node = rank.Node(list(launch.argv))
    lines = [[*launch.argv[2:], *node.native_flags(number, "127.0.0.2")] for number in (0, 1)]
    command = [ensure_cpu_vllm() / "bin" / "python", "-c", _PLACES, json.dumps(lines)]
    leader, worker = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    assert leader == [16, 8, 0, "127.0.0.2", True, "allgather_reducescatter", 8]
    assert worker == [16, 8, 8, "127.0.0.2", True, "allgather_reducescatter", 0]


def test_it_has_the_flags_of_the_recipe_with_a_rank_for_each_gpu(launch):
    (recipe,) = [it for it in recipes(Source("vllm", versions.VLLM)) if it["model"]["model_id"] == MODEL]
    assert "multi_node_dep" in recipe["compatible_strategies"]
    one_node = re.search(r"DP8\+EP\).*?vllm serve \S+(.*?)```", recipe["guide"], re.DOTALL)[1]
    words = shlex.split(one_node.replace("\\\n", " ").replace("size 8", "size 16"))
    words += recipe["hardware_overrides"]["nvidia"]["extra_args"]
    # vLLM has its own code for this model, and the user alone may trust the repository's.
    assert set(words) - set(launch.argv) == {"--trust-remote-code"}
    assert "--tensor-parallel-size 1 --pipeline-parallel-size 1 --data-parallel-size 16" in " ".join(
        launch.argv
    )
