import pytest

from inferstack.engines.launch import rank_script
from inferstack.engines.ollama import ollama_launch, ollama_recipe
from inferstack.engines.vllm import vllm_launch
from inferstack.verify.explain import explain
from tests.unit.hosts.building import planned

SPLIT = {"tensorParallelSize": 4, "pipelineParallelSize": 2}


def deployment(**settings):
    return planned({"chat": settings}).deployments["chat"]


def test_the_layout_and_the_users_settings_become_flags():
    launch = vllm_launch(deployment(**SPLIT, kvCacheDtype="fp8", extraArgs=["--seed", 7]), "/models/x")
    assert " ".join(launch.argv) == (
        "vllm serve /models/x --served-model-name chat --tensor-parallel-size 4 --pipeline-parallel-size 2 "
        "--distributed-executor-backend mp --max-model-len 4096 --kv-cache-dtype fp8"
        " --enable-auto-tool-choice --tool-call-parser llama3_json --seed 7"
    )
    assert (launch.env["VLLM_NO_USAGE_STATS"], launch.env["RAY_USAGE_STATS_ENABLED"]) == ("1", "0")


@pytest.mark.parametrize(("version", "backend"), [("0.11.0", "ray"), ("0.11.1", "mp"), ("0.35.0", "mp")])
def test_the_launcher_follows_the_version(version, backend):
    launch = vllm_launch(deployment(**SPLIT, engineVersion=version), "/m")
    assert launch.argv[launch.argv.index("--distributed-executor-backend") + 1] == backend
    assert launch.needs_ray_token == (launch.env.get("RAY_AUTH_MODE") == "token") == (backend == "ray")


def test_the_rank_script_holds_nothing_that_the_kubelet_would_expand():
    assert not [mark for mark in ("$(", "$$") if mark in rank_script()]


@pytest.mark.parametrize(
    ("settings", "level"),
    [
        ({"model": "llama3.1:8b-instruct-fp16"}, "F16"),
        ({"model": "llama3.1:8b-instruct-q8_0"}, "Q8_0"),
        ({"model": "llama3.1:8b"}, None),
        ({"quantization": "q4_K_M"}, "Q4_K_M"),
    ],
)
def test_ollama_is_held_to_the_precision_and_context_that_were_asked_for(settings, level):
    plan = deployment(engine="ollama", **settings)
    recipe = ollama_recipe(plan)
    assert recipe["quantizationLevel"] == level
    assert (
        str(recipe["create"]["parameters"]["num_ctx"])
        == ollama_launch(plan).env["OLLAMA_CONTEXT_LENGTH"]
        == "4096"
    )


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "lower gpuMemoryUtilization"),
        ("RuntimeError: Gloo connectFullMesh failed with connection refused", "Allow all TCP"),
        (
            "RuntimeError: Error while creating shared memory segment /dev/shm/nccl-x",
            "resources.sharedMemory",
        ),
        ("huggingface_hub.errors.GatedRepoError: 401 Client Error", "Accept the model's licence"),
    ],
)
def test_a_known_failure_is_shown_in_the_engines_words_and_explained(line, advice):
    log = f"INFO loading\n(Worker_TP0 pid=7) ERROR 01-02 03:04:05 [worker.py:1] {line}\nINFO shutting down\n"
    said = explain(log).splitlines()
    assert said[0] == f"  | {line}" and advice in said[1] and len(said) == 2
