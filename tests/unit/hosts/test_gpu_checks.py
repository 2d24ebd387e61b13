"""What `nvidia-smi`, the driver and the kernel say is made up here, in their own formats."""

import os

import pytest

from inferstack.hosts.agent import gpus
from inferstack.hosts.agent.service import Service, home

HIDDEN = "[Insufficient Permissions]"
A100 = {"name": "NVIDIA A100-SXM4-80GB", "memory__total": "81920 MiB", "compute_cap": "8.0"}
OLLAMA = {"engine": "ollama", "model": "llama3.1:8b"}


@pytest.mark.parametrize(
    ("first", "said"),
    [
        (A100, "A100-SXM4-80GB has compute capability 8.0, and H100-80GB has 9.0"),
        ({"name": "NVIDIA L40S", "memory__total": "46068 MiB"}, "L40S has 45.0 GiB, and the plan counts on"),
        ({"mig__mode__current": "Enabled", "memory__total": HIDDEN}, "`sudo nvidia-smi -i 0 -mig 0`"),
        ({"memory__total": HIDDEN, "memory__used": HIDDEN}, f"GPU 0 does not tell its memory: {HIDDEN}"),
        ({"memory__used": "30720 MiB"}, "hold 30.0 of GPU 0's 79.6 GiB, and chat needs 72.9 free"),
        ({"fabric__state": "In Progress"}, "systemctl enable --now nvidia-fabricmanager"),
        ({"fabric__state": "[N/A]", "cuda_status": 802}, "(error 802) Install the nvidia-fabricmanager"),
        ({"cuda_status": None}, "libcuda.so.1 cannot be loaded"),
        ({"cuda_status": 999}, "cuInit fails with error 999"),
        ({"driver_version": "570.86.15"}, "python.cudaMajorVersion to 12, and engineVersion to 0.32.0"),
    ],
)
def test_a_gpu_that_will_not_do_is_refused(host, first, said):
    host.gpus(**first)
    assert said in host.refusals()


@pytest.mark.parametrize(
    ("first", "deployment", "target"),
    [
        ({}, {}, {}),
        ({}, {}, {"gpu": "A100-80GB"}),
        ({"memory__total": "[N/A]", "memory__used": "[N/A]", "mig__mode__current": "[N/A]"}, {}, {}),
        ({"memory__used": "30720 MiB"}, {"gpuMemoryUtilization": 0.5}, {}),
        ({"memory__used": "30720 MiB"}, OLLAMA, {}),
        ({"driver_version": "570.86.15", "cuda": 13000}, {}, {}),
        ({"driver_version": "535.104.05"}, {"engineVersion": "0.32.0"}, {"python": {"cudaMajorVersion": 12}}),
        (
            {"mig__mode__current": "Enabled"},
            {},
            {"gpusPerNode": 1, "hosts": [{"address": "10.0.0.1", "gpuIndices": [1]}]},
        ),
    ],
)
def test_one_that_will_is_not(host, first, deployment, target):
    host.gpus(**first)
    assert host.refusals(deployment, **target) == ""


def test_every_problem_is_reported_at_once(host):
    host.gpus(**A100, memory__used="70000 MiB", driver_version="535.104.05", cuda_status=802)
    subjects = {line.partition(":")[0] for line in host.refusals().splitlines()}
    assert subjects == {"GPU type", "GPU memory", "CUDA", "driver"}


@pytest.mark.parametrize("stack", ["project.test", "another.stack"])
def test_memory_that_a_rank_holds_is_no_other_programs(host, stack):
    holder = Service(home() / stack / "model-chat/rank-0")
    (holder.folder / "staged").mkdir(parents=True)
    gpus.claim(holder, [0], [0], ())
    host.gpus(memory__used="75000 MiB")
    assert host.refusals() == ""
    assert ("other stacks leave 3 GPU(s)" in host.refusals({"replicas": 4})) == (stack == "another.stack")


def test_a_wheel_for_another_cuda_is_checked_against_the_driver(host):
    host.gpus(driver_version="535.104.05")
    wheel = "https://example.com/vllm-0.32.0%2B{}-cp38-abi3-manylinux_2_28_x86_64.whl"
    assert host.refusals(python={"wheelUrl": wheel.format("cu129")}) == ""
    assert "CUDA 13 needs 580" in host.refusals(python={"wheelUrl": wheel.format("cu130")})


@pytest.mark.parametrize(("version", "oldest"), [("0.24.0", 531), ("0.32.15", 550)])
def test_ollama_has_an_oldest_driver_of_its_own(host, version, oldest):
    host.gpus(driver_version="525.147.05")
    assert f"Ollama needs {oldest} or newer" in host.refusals({**OLLAMA, "engineVersion": version})


def test_amd_gpus_are_counted_compared_and_must_be_open_to_the_user(host, monkeypatch):
    def refusals(count=2, gpu="MI300X"):
        return host.refusals(gpu=gpu, gpusPerNode=count)

    assert "/dev/kfd is missing" in refusals()
    files = {"dev/kfd": "", "dev/dri/renderD129": "", "dev/dri/renderD130": ""}
    for number, simds in enumerate((0, 1216, 1216, 1216)):
        node = f"sys/class/kfd/kfd/topology/nodes/{number}"
        files[f"{node}/properties"] = (
            f"simd_count {simds}\ngfx_target_version 90402\ndrm_render_minor {128 + number}\n"
        )
        files[f"{node}/mem_banks/0/properties"] = "heap_type 1\nsize_in_bytes 206141652992\n"
    for name, text in files.items():
        (host.root / name).parent.mkdir(parents=True, exist_ok=True)
        (host.root / name).write_text(text)
    assert refusals() == ""
    assert "it has 2 GPU(s), and the target uses numbers [0, 1, 2]" in refusals(3)
    assert "gfx942 has compute capability 9.4, and MI355X has 9.5" in refusals(gpu="MI355X")
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: "renderD130" not in str(path) and access(path, mode))
    assert "GPU 1 is closed to this user: /dev/dri/renderD130 Run `sudo usermod" in refusals()
