"""Hosts come, go and fail. vLLM is the stand-in here, installed by uv from an index of ours.

The tests are steps, in order.
"""

import contextlib
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.integration.ssh.calling import Caller
from tests.testbed.hosts.index import host_python_version
from tests.testbed.hosts.site import site_fixture
from tests.testbed.waiting import eventually

site = site_fixture(3)
AWKWARD = """it's "$(touch /home/tester/ran)" `id` %(here)s ; #"""
BUSY_AND_DIVIDED = {"memory.used": "40000 MiB", "mig.mode.current": "Enabled"}


def gpu_target(site, machines):
    return site.target(machines, gpu="H100-80GB", gpusPerNode=2, python={"version": host_python_version()})


@pytest.fixture(scope="module")
def project(site):
    for machine in site.machines:
        machine.add_gpus(2)
    env = {"NOTE": AWKWARD, "FAKE_TOKEN_SECONDS": "0.01"}
    chat = site.deployment(replicas=2, extraArgs=["--chat-template", AWKWARD], env=env)
    config = {"targets": {"pool": gpu_target(site, site.machines[:2])}, "deployments": {"chat": chat}}
    return site.project("life", config)


def engines(*machines):
    return {process.pid for machine in machines for process in machine.named("serve")}


def test_a_wrong_host_key_an_unreachable_host_a_full_disk_bad_gpus_and_a_firewall_change_nothing(
    project, site
):
    first, second, third = site.machines
    target = project.config["targets"]["pool"]
    good = target["hosts"]
    target["hosts"] = [first.settings(), second.settings(hostKey=third.host_key), third.settings()]
    project.config["deployments"]["chat"]["replicas"] = 3
    first.run("mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", "/home/tester")
    first.add_gpus(2, driver="535.104.05", cuda_status=802, compute_cap="8.0", **BUSY_AND_DIVIDED)
    third.power_off()
    with site.cut_off(first, "tcp dport 8080 reject with icmpx admin-prohibited"):
        said = project.failed_up()
    first.run("umount", "/home/tester")
    first.add_gpus(2)
    third.boot()
    target["hosts"], project.config["deployments"]["chat"]["replicas"] = good, 2
    assert f"{first.public} disk: the disk at /home/tester has 0.00 GiB free" in said
    assert f"{first.public} driver: its driver is 535.104.05, and CUDA 13 needs 580" in said
    for fault in ("compute capability 8.0", "divided by MIG", "other programs hold 39.1", "fabricmanager"):
        assert fault in said
    assert f"Allow TCP 8080 on {first.public}" in said and not site.hub.downloads
    assert f"{second.public} shows a host key that is not the pinned one" in said
    assert f"{third.public} cannot be reached on port 22: Connection refused" in said
    assert not [path for machine in site.machines for path in machine.home.iterdir()]


def test_an_up_killed_half_way_finishes_after_the_cancel_that_its_error_names(project, site):
    project.save()
    command = ["pulumi", "up", "--yes", "--skip-preview"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    killed = psutil.Popen(command, cwd=project.directory, env=project.env, **quiet)
    eventually(lambda: site.hub.downloads, 300)
    for process in (killed, *killed.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    killed.wait()
    assert "pulumi cancel" in project.failed_up()
    project.pulumi("cancel", "--yes")
    assert f"on {site.machines[0].public}, vLLM runs without FlashInfer's kernels" in project.up().text
    project.call = Caller(project, "chat")
    assert project.call().status_code == 200
    assert project.changes() == []


def test_awkward_text_arrives_as_text_in_the_pinned_python(project, site):
    engine = project.call().json()["fake"]
    assert engine["argv"][engine["argv"].index("--chat-template") + 1] == AWKWARD
    assert (engine["env"]["NOTE"], engine["env"]["CUDA_VISIBLE_DEVICES"]) == (AWKWARD, "0")
    assert not any((machine.home / "ran").exists() for machine in site.machines)
    for machine in site.machines[:2]:
        (settings,) = machine.home.glob(".cache/inferstack/tools/vllm-*/env/pyvenv.cfg")
        assert f"version_info = {host_python_version()}" in settings.read_text()


def test_replicas_update_one_at_a_time_and_new_certificates_lose_no_request(project, site):
    before, statuses = engines(*site.machines), []
    (certificate,) = site.machines[1].home.rglob("active/gate.pem")
    old_certificate = certificate.read_text()
    project.config["deployments"]["chat"]["env"]["NOTE"] = "changed"
    project.config["targets"]["pool"] |= {"rotation": {"certificates": "2"}, "certificateDays": 10}
    with ThreadPoolExecutor() as pool:
        up = pool.submit(project.up)
        while not up.done():
            statuses.append(project.call(max_tokens=50).status_code)
    assert "Change targets.pool.rotation.certificates to renew it" in up.result().text
    assert set(statuses) == {200}
    assert not engines(*site.machines) & before
    assert certificate.read_text() != old_certificate


def test_changing_a_host_touches_no_other_and_cleans_the_old_one(project, site):
    first, second, third = site.machines
    kept = engines(first)
    project.config["targets"]["pool"]["hosts"] = [first.settings(), third.settings()]
    project.up()
    assert engines(first) == kept and engines(third)
    assert not second.services()
    assert not [path for path in (second.home / ".local/share/inferstack").iterdir() if path.is_dir()]


def test_a_second_stack_with_hosts_from_a_third_shares_them(project, site):
    first, _, third = site.machines
    listed = json.dumps([first.settings(), third.settings()])
    rented = site.project("rented", {}, program=f"import pulumi\npulumi.export('machines', {listed})\n")
    rented.up(policy=False)
    source = {"stack": "organization/inferstack/rented", "output": "machines"}
    target = {**gpu_target(site, []), "hostsFrom": source, "nodes": 2}
    chat = site.deployment(tensorParallelSize=1, pipelineParallelSize=1, replicas=2)
    config = {"targets": {"pool": target}, "deployments": {"chat": chat}, "edge": {"port": 8090}}
    other, ours = site.project("other", config, backend=rented.backend), engines(first, third)
    other.up()
    call = Caller(other, "chat")
    assert call().json()["fake"]["env"]["CUDA_VISIBLE_DEVICES"] == "1"
    other.destroy()
    assert engines(first, third) == ours
    assert project.call().status_code == 200


def test_a_killed_leader_and_a_hung_one_each_restart_the_whole_group(project, site):
    first, _, third = site.machines
    project.config["targets"]["pool"]["gpusPerNode"] = 1
    # The new deployment needs the GPUs of the one that Pulumi deletes only after it.
    project.config["deployments"] = {"split": site.deployment(pipelineParallelSize=2, hangTimeoutSeconds=8)}
    project.up()
    call = Caller(project, "split")
    for fault in (signal.SIGKILL, signal.SIGSTOP):
        before = engines(first, third)
        (leader,) = first.named("--port")
        (leader.parent() if fault == signal.SIGKILL else leader).send_signal(fault)
        eventually(lambda old=before: not engines(first, third) & old, 120)
        eventually(lambda: call(timeout=5).status_code == 200, 120)


def test_a_host_that_is_gone_for_good_is_dropped_from_the_state(project, site):
    first, _, third = site.machines
    third.power_off()
    resources = json.loads(project.exported_state())["deployment"]["resources"]
    (urn,) = [each["urn"] for each in resources if each["urn"].endswith(f"Command::split-{third.public}")]
    project.pulumi("state", "delete", "--yes", "--target-dependents", urn)
    project.destroy()
    assert not first.services()
