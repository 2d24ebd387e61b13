import pytest

from inferstack.checks.planning import plan_file, plan_stack
from inferstack.errors import Refusal
from inferstack.hosts.network import gates_of_other_targets
from inferstack.spec.base import parse
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.stack import Stack
from inferstack.ssh import known_host_key
from tests.testbed.needs import ROOT
from tests.unit.hosts.building import LLAMA, described, placed, planned

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
SPLIT = {"chat": {"tensorParallelSize": 4, "pipelineParallelSize": 2}}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("GPU-1.Example.com ", ("gpu-1.example.com", None, None)),
        ("ubuntu@10.0.0.1:2222", ("10.0.0.1", "ubuntu", 2222)),
        ("ssh://me@[2001:db8::1]:22", ("2001:db8::1", "me", 22)),
        ("2001:db8::1", ("2001:db8::1", None, None)),
    ],
)
def test_a_host_is_read_as_people_write_it(written, meant):
    (host,) = parse(HostsTarget, {"kind": "hosts", "gpu": "none", "hosts": written}).hosts
    assert (host.address, host.user, host.port) == meant


@pytest.mark.parametrize("line", [KEY, f"{KEY} root@gpu-1\n", f"[10.0.0.1]:2222 {KEY}"])
def test_a_host_key_is_taken_from_any_of_its_usual_lines(line):
    assert (
        planned(hosts=[{"address": "10.0.0.1", "hostKey": line}]).spec.targets["pool"].hosts[0].host_key
        == KEY
    )


@pytest.mark.parametrize(
    ("deployments", "target", "said"),
    [
        (None, {"hosts": []}, "targets.pool: has no hosts"),
        (None, {"hosts": ["10.0.0.1; reboot"]}, "hosts.0.address: '10.0.0.1; reboot' is not a host name"),
        (None, {"hosts": ["gpu..example.com"]}, "is not a host name or an IP address"),
        (None, {"hosts": ["g" * 64 + ".example.com"]}, "is not a host name or an IP address"),
        (None, {"hosts": ["10.0.0.256"]}, "is not a host name or an IP address"),
        (None, {"hosts": ["a", "a"]}, "a is listed 2 times"),
        (None, {"hosts": [{"adress": "a"}]}, "Did you mean address?"),
        (None, {"hosts": [{"address": "a", "hostKey": "SHA256:abc"}]}, "is not a public host key"),
        (None, {"hosts": [{"address": "a", "privateAddress": "b"}]}, "is not an IP address"),
        (None, {"hosts": [{"address": "a", "gpuIndices": [0, 0, 1, 2]}]}, "is not 4 different GPU(s)"),
        (None, {"hosts": [{"address": "a", "advertisedPorts": {"80": 4}}]}, "80 is not the port of the edge"),
        (None, {"hosts": ["a", {"address": "b", "advertisedPorts": {8080: 4}}]}, "not the port of a gate"),
        (None, {"hosts": [{"address": "localhost", "advertisedAddress": "a"}]}, "listens only on loopback"),
        (None, {"nodes": 3}, "says nodes: 3 but has 2 hosts"),
        (None, {"edgeHost": "10.0.0.9"}, "edgeHost: 10.0.0.9 is not one of its hosts"),
        (None, {"hosts": ["10.0.0.1", "localhost"]}, "localhost cannot be reached from an edge"),
        (SPLIT, {"hosts": ["localhost", "10.0.0.1"]}, "hosts.0.privateAddress: is required"),
        ({"chat": {"onHosts": ["10.0.0.3"]}}, {}, "onHosts: 10.0.0.3 is not one of its target's hosts"),
        ({"chat": {"onHosts": ["10.0.0.1"], "replicas": 5}}, {}, "set replicas to 4"),
        (
            {"chat": {"image": "vllm/vllm-openai:v0.35.0"}},
            {},
            "image: is not supported on a target of kind hosts",
        ),
        ({"chat": {"launcher": "ray"}}, {"gpu": "none", "gpusPerNode": None}, "ray needs GPUs"),
        ({"chat": {"engine": "ollama", "servedName": "my model"}}, {}, "is not a name that Ollama can give"),
    ],
)
def test_what_cannot_work_is_refused(deployments, target, said):
    with pytest.raises(Refusal) as refusal:
        planned(deployments, **target)
    assert said in str(refusal.value)


def test_a_password_in_a_url_is_refused_without_being_shown():
    with pytest.raises(Refusal) as refusal:
        planned(python={"indexUrl": "https://me:hunter2@packages.example.com/simple"})
    assert "netrc" in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_ranks_on_public_addresses_are_warned_of():
    def warnings(hosts):
        return " ".join(planned(SPLIT, hosts=hosts).deployments["chat"].warnings)

    assert "No privateAddress is given for 192.0.2.1, 192.0.2.2" in warnings(["192.0.2.1", "192.0.2.2"])
    assert "privateAddress" not in warnings(["10.0.0.1", "10.0.0.2"])


def test_only_a_stack_on_one_machine_goes_without_gates():
    assert described(planned(hosts=["10.0.0.1"]))["10.0.0.1"]["proxies"] == []
    listens = {
        host: unit["proxies"][0]["listens"][0][0]
        for host, unit in described(planned({"chat": {"replicas": 2}})).items()
    }
    assert listens == {"10.0.0.1": "127.0.0.1", "10.0.0.2": "0.0.0.0"}


def test_the_instant_cluster_example_notes_that_one_gpu_would_do_and_lists_its_firewall():
    plan = plan_file(ROOT / "Pulumi.instant-cluster.yaml")
    deepseek = plan.deployments["deepseek"]
    assert (deepseek.topology.total_gpus, deepseek.topology.launcher) == (16, "ray")
    assert "one gpu would do" in " ".join([*deepseek.notes, *deepseek.warnings]).lower()
    assert "allow all TCP among 10.0.0.10, 10.0.0.11" in " ".join(plan.notes)


def test_the_multi_region_example_is_one_model_with_the_gpu_preferred():
    plan = plan_file(ROOT / "Pulumi.multi-region.yaml")
    gpu, cpu = plan.deployments["llama-gpu"], plan.deployments["llama-cpu"]
    assert (gpu.served_name, gpu.max_model_len) == (cpu.served_name, cpu.max_model_len)
    assert (gpu.spec.backup, cpu.spec.backup) == (False, True)
    assert "on 198.51.100.20 from the edge's host 192.0.2.20" in " ".join(plan.notes)
    assert [address for address, _ in gates_of_other_targets(plan, "los-angeles")] == ["198.51.100.20"]


def test_two_targets_share_a_host_only_with_different_gpus():
    def plan(index):
        hosts = {"a": {"address": "10.0.0.1"}, "b": {"address": "10.0.0.1", "gpuIndices": [index]}}
        targets = {
            name: {"kind": "hosts", "gpu": "H100-80GB", "hosts": [host]} for name, host in hosts.items()
        }
        deployments = {name: {**LLAMA, "target": name} for name in targets}
        return plan_stack(
            parse(Stack, {"targets": targets, "deployments": deployments, "edge": {"target": "a"}}), ROOT
        )

    assert plan(1).deployments.keys() == {"a", "b"}
    with pytest.raises(Refusal, match="has GPUs that targets"):
        plan(0)


def test_known_hosts_is_read_past_lines_of_other_kinds(tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"@cert-authority * {KEY}\nbroken x y\n\n[a]:2222,b {KEY}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [known_host_key("a", 2222), known_host_key("b", 22), known_host_key("a", 22)] == [KEY, KEY, None]


def test_the_firewall_rules_name_what_a_host_advertises():
    def rules(*hosts, **target):
        return " ".join(planned({"chat": {"replicas": 2}}, hosts=hosts, **target).notes)

    gate = placed(planned())["chat"][0][0].ports.gate
    edge = {"address": "a", "advertisedAddress": "llm.example.com", "advertisedPorts": {"8080": 443}}
    said = rules(edge, {"address": "b", "advertisedPorts": {gate: 40001}})
    assert "TCP 443 (the endpoint, forwarded to 8080) on llm.example.com from your clients and where" in said
    assert f"TCP 40001 (TLS, authenticated, forwarded to {gate}) on b from the edge's host a" in said
    assert "from your clients." in rules("a", "b", privateEndpoint=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tensorParallelSize": 4}, None),
        (SPLIT["chat"], None),
        ({**SPLIT["chat"], "launcher": "ray"}, "With Ray"),
        ({"dataParallelSize": 2}, "With data parallelism"),
        ({"engineVersion": "0.27.1"}, "Before 0.28"),
        ({"engineVersion": "0.28.0"}, None),
        ({"env": {"VLLM_ROCM_USE_AITER": "1"}}, "With AITER"),
    ],
)
def test_a_store_on_every_interface_is_warned_of_with_its_firewall_rule(settings, cause):
    plan = planned({"chat": settings})
    said = [it.partition(",")[0] for it in plan.deployments["chat"].warnings if "unauthenticated store" in it]
    assert said == ([cause] if cause else [])
    assert ("deny all other inbound TCP on 10.0.0.1" in " ".join(plan.notes)) == bool(cause)
