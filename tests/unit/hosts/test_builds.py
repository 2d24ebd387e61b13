import pytest

from inferstack.errors import Refusal
from inferstack.hosts.agent.install import vllm_arguments
from inferstack.hosts.agent.software_checks import missing_programs
from tests.unit.hosts.building import described, planned

WHEELS = "--extra-index-url=https://wheels.vllm.ai"
CU129 = "https://example.com/vllm-0.32.0+cu129-cp38-abi3-manylinux_2_28_x86_64.whl"
ROCM = "https://example.com/vllm-0.35.0%2Brocm101-cp314-cp314-manylinux_2_35_x86_64.whl"
OWN = "https://example.com/vllm-0.17.1-cp38-abi3-manylinux_2_31_x86_64.whl"


def install(gpu, version, /, **python):
    plan = planned({"chat": {"engineVersion": version} if version else {}}, gpu=gpu, python=python)
    wanted = described(plan)["10.0.0.1"]["install"]
    return wanted["python"][:4], " ".join(vllm_arguments(wanted))


@pytest.mark.parametrize(
    ("gpu", "version", "python", "installed"),
    [
        ("H200", None, {}, ("3.12", "vllm==0.35.0")),
        ("H200", "0.19.1", {"cudaMajorVersion": 12}, ("3.12", "vllm==0.19.1")),
        (
            "H200",
            "0.32.0",
            {"cudaMajorVersion": 12},
            ("3.12", f"vllm==0.32.0 {WHEELS}/0.32.0/cu129 --torch-backend=cu129"),
        ),
        ("H200", None, {"wheelUrl": CU129}, ("3.12", f"{CU129} --torch-backend=cu129")),
        ("H200", None, {"wheelUrl": OWN, "cudaMajorVersion": 12}, ("3.12", OWN)),
        ("MI300X", None, {}, ("3.14", f"vllm==0.35.0 {WHEELS}/rocm/0.35.0/rocm101")),
        ("MI300X", "0.32.0", {}, ("3.12", f"vllm==0.32.0 {WHEELS}/rocm/0.32.0/rocm723")),
        ("MI300X", None, {"wheelUrl": ROCM}, ("3.14", f"{ROCM} {WHEELS}/rocm/0.35.0/rocm101")),
        ("MI300X", None, {"indexUrl": "http://all"}, ("3.14", "vllm==0.35.0")),
        (
            "MI300X",
            None,
            {"extraIndexUrl": "http://rocm"},
            ("3.14", "vllm==0.35.0 --extra-index-url=http://rocm"),
        ),
    ],
)
def test_vllm_is_installed_as_its_makers_say(gpu, version, python, installed):
    assert install(gpu, version, **python) == installed


@pytest.mark.parametrize(
    ("gpu", "version", "python", "said"),
    [
        ("H200", None, {"cudaMajorVersion": 12}, "Set its engineVersion to 0.32.0"),
        ("MI300X", None, {"version": "3.12.15"}, "has wheels for no Python but 3.14"),
        ("MI300X", None, {"wheelUrl": "http://a/vllm-0.32.0+cu129-cp38.whl"}, "needs one for rocm"),
        ("H200", None, {"wheelUrl": "http://a/vllm-0.35.0+rocm101-cp314.whl"}, "is a build for rocm101"),
        ("H200", None, {"wheelUrl": "http://a/vllm-0.32.0+cu130-cp38.whl", "cudaMajorVersion": 12}, "cu12"),
        ("H200", None, {"indexUrl": "http://[mirror/simple"}, "indexUrl"),
        ("MI300X", "0.13.0", {}, "needs another build of vLLM 0.13.0"),
        ("MI300X", None, {"cudaMajorVersion": 12}, "applies only to NVIDIA's cards"),
        ("MI300X", None, {"downloadKernels": True}, "only to a vLLM that is installed for CUDA"),
        ("H200", None, {"environment": "/a", "extraIndexUrl": "http://b"}, "extraIndexUrl: applies only"),
    ],
)
def test_a_build_that_does_not_exist_is_refused(gpu, version, python, said):
    with pytest.raises(Refusal, match=said):
        install(gpu, version, **python)


def test_ollama_is_installed_for_the_cards_vendor(host):
    for gpu, name in (("MI300X", "ollama-0.24.0-rocm"), ("H200", "ollama-0.24.0-gpu")):
        assert name in missing_programs(host.unit({"engine": "ollama", "model": "llama3.1:8b"}, gpu=gpu))
