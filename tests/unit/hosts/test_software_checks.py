import json
import resource
import subprocess
import sys

import pytest

from inferstack.hosts.agent import install, software_checks
from inferstack.hosts.channel import Channel
from inferstack.hosts.description import as_text
from inferstack.hosts.scripts import run_service
from inferstack.toolchain import conda, haproxy, uv
from inferstack.toolchain.cache import build_once, missing_for
from tests.unit.hosts.building import program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GPU hosts run Linux")

TWO_HOSTS = {"hosts": ["10.0.0.1", "10.0.0.2"]}
CUDA_12 = ({"engineVersion": "0.32.0"}, {"python": {"cudaMajorVersion": 12}})


def installed(unit):
    for name in missing_for(lambda: install.engine_program(unit.description)):
        build_once(name, lambda _: None)


@pytest.mark.parametrize(
    ("site", "settings", "said"),
    [
        ("huggingface", ({}, {}), "for the weights: timed out"),
        ("ollama.ai", ({"engine": "ollama", "model": "llama3.1:8b"}, {}), "for the weights"),
        ("flashinfer", ({}, {}), "set python.downloadKernels to false"),
        ("wheels.vllm.ai/0.32.0/cu129", CUDA_12, "name a mirror in python.extraIndexUrl"),
        ("pytorch", CUDA_12, "for torch"),
        ("example.com", ({}, {"python": {"indexUrl": "https://example.com/simple"}}), "for Python packages"),
    ],
)
def test_a_site_that_is_needed_must_answer(host, monkeypatch, site, settings, said):
    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    host.silent.add(site)
    assert said in host.refusals(settings[0], **settings[1])


def test_with_an_index_and_a_hub_of_the_users_no_public_site_is_needed(host):
    host.silent.add("https://")
    python = {"indexUrl": "http://mirror/simple", "cudaMajorVersion": 12}
    assert host.refusals(CUDA_12[0], hubEndpoint="http://mirror", python=python) == ""


def test_a_model_in_a_bucket_needs_no_hub(host):
    host.silent.add("huggingface")
    model = {**host.unit().description["model"], "location": "s3://bucket/model"}
    assert list(software_checks._weights(model)) == []


def test_a_host_with_no_haproxy_package_must_reach_what_builds_it(host, monkeypatch):
    monkeypatch.setattr(haproxy, "all_programs", lambda _: ())
    monkeypatch.setattr(conda, "installed_installer", lambda: None)
    host.silent.update(("haproxy.org", "github"))
    program(host.programs / "apt-get", "exit 1")
    program(host.programs / "apt-cache", "echo Version: 2.8.16-0ubuntu0.24.04.1")
    assert host.refusals(**TWO_HOSTS) == ""
    program(host.programs / "apt-cache", "echo Version: 2.4.30-0ubuntu0.22.04.1")
    said = host.refusals(**TWO_HOSTS)
    assert "for HAProxy's source" in said and "for micromamba" in said


def test_a_host_with_no_uv_needs_github_or_pip(host, monkeypatch):
    monkeypatch.setattr(uv, "known_program", lambda *_: None)
    host.silent.add("github")
    assert host.refusals() == ""
    monkeypatch.setattr(uv, "any_installer", lambda: None)
    assert "install python3-pip`" in host.refusals()


def test_glibc_must_be_new_enough_for_what_is_still_to_be_installed(host):
    host.glibc = (2, 28)
    assert "its glibc is 2.28, and vLLM needs 2.31" in host.refusals()
    assert host.refusals({"engineVersion": "0.21.0"}) == ""
    installed(host.unit())
    assert host.refusals() == ""
    host.glibc = (2, 34)
    assert "vLLM needs 2.35" in host.refusals(gpu="MI300X")


@pytest.mark.parametrize(
    ("compiler", "said"), [("/nonexistent", "there is none"), ("gcc -nostdinc", "no C headers")]
)
def test_triton_needs_a_compiler_that_works(host, compiler, said):
    assert said in host.refusals({"env": {"CC": compiler}})


def test_the_disk_must_hold_the_environment_that_is_wanted_whatever_other_is_there(host):
    host.free = lambda _: 20 * 2**30
    installed(host.unit({"engineVersion": "0.34.0"}))
    assert host.refusals({"engineVersion": "0.34.0"}) == ""
    assert "set the target's cacheDirectory" in host.refusals()


def test_cache_directory_takes_the_programs_the_weights_and_uvs_own_files(host, tmp_path):
    said = tmp_path / "said"
    lines = f'[ "$1" = --version ] && echo {uv.UV_VERSION} && exit\n'
    program(host.programs / "uv", f'{lines}echo "$* $UV_CACHE_DIR $UV_PYTHON_INSTALL_DIR" >{said}; exit 1')
    big = tmp_path / "big"
    description = host.unit(cacheDirectory=str(big)).description
    with pytest.raises(Exception, match="uv venv failed"):
        Channel(None).ask("apply", as_text(description), files={})
    assert [word.removeprefix(str(big))[:11] for word in said.read_text().split()[-3:]] == [
        "/tools/vllm",
        "/uv",
        "/pythons",
    ]


def test_several_gpus_need_more_shared_memory_than_a_plain_container_has(host):
    (host.root / "dev/shm").mkdir(parents=True)
    host.shared_memory = 64 * 2**20
    assert host.refusals() == ""
    assert "/dev/shm has 64 MiB" in host.refusals({"tensorParallelSize": 2})


@pytest.mark.parametrize(
    ("limit", "capabilities", "env", "refused"),
    [
        (8 * 2**20, "00000000a80425fb", {}, True),
        (8 * 2**20, "00000000a80465fb", {}, False),
        (8 * 2**20, "0", {"NCCL_IB_DISABLE": "1"}, False),
        (resource.RLIM_INFINITY, "0", {}, False),
    ],
)
def test_a_replica_that_spans_hosts_with_rdma_must_be_able_to_lock_memory(
    host, monkeypatch, limit, capabilities, env, refused
):
    program(host.root / "dev/infiniband/uverbs0", "")
    program(host.root / "proc/self/status", f"CapEff:\t{capabilities}")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (0, limit))
    split = {"tensorParallelSize": 4, "pipelineParallelSize": 2, "env": env}
    assert ("services may lock 8 MiB" in host.refusals(split, **TWO_HOSTS)) == refused
    assert host.refusals(**TWO_HOSTS) == ""


def test_under_systemd_the_limit_is_that_of_the_users_manager(host, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setattr(software_checks.boot, "has_systemd", lambda: True)
    for shown, limit in (("8388608", 2**23), ("infinity", None)):
        program(host.programs / "systemctl", f'[ "$4" = user@1000.service ] && echo {shown}')
        assert software_checks._locked_memory(True)[0] == limit


def test_a_service_may_lock_all_that_the_hard_limit_allows(tmp_path):
    service = {"scratch": str(tmp_path / "scratch"), "env": {}, "command": ["/bin/sh", "-c", "ulimit -Sl"]}
    (tmp_path / "active").mkdir()
    (tmp_path / "active/service.json").write_text(json.dumps(service))
    command = ["sh", "-c", 'ulimit -Sl 0; ulimit -Hl; exec "$@"', "sh", sys.executable, run_service.__file__]
    hard, soft = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert soft == hard != "0"


def test_a_mac_is_told_early_that_it_has_no_vllm_for_cpus(host, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    assert "no build for CPUs on macOS. Use `engine: ollama`" in host.refusals(gpu="none", gpusPerNode=0)
