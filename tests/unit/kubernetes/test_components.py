"""The components in a program of one's own, under mocks that only echo."""

import subprocess
import sys

import pulumi
import pulumi_kubernetes
import pytest

from inferstack import (
    Address,
    Backend,
    Cache,
    Cluster,
    Deployment,
    Edge,
    Exposure,
    HaproxyEdge,
    HuggingFaceSecret,
    KServeRuntime,
    KServeTarget,
    KubernetesEdgeHost,
    LeaderWorkerGroup,
    LwsTarget,
    ModelCache,
    Refusal,
    Security,
    SecurityProfile,
    Weights,
    plan_deployment,
)
from tests.testbed.mocked import registered

KINDS = [(LeaderWorkerGroup, LwsTarget), (KServeRuntime, KServeTarget)]


def planned(name="chat", target=LwsTarget, model="Qwen/Qwen3-8B", **settings):
    return plan_deployment(name, Deployment(model=model), target(gpu="H100-80GB", **settings))


def made(program):
    return registered(program, echo=True)


def of_kind(resources, kind):
    return [each.inputs for each in resources if each.typ.endswith(f":{kind}")]


def pod_specs(value):
    if isinstance(value, dict) and {"serviceAccountName", "containers"} & value.keys():
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from pod_specs(item)


@pytest.mark.parametrize(("component", "target"), KINDS)
@pytest.mark.parametrize("shared_parts", [True, False])
def test_one_plan_in_several_regions_has_no_name_twice(component, target, shared_parts):
    def program():
        plan = planned(target=target)
        for name in ("us-chat", "chat", "eu-chat"):
            cluster, parts = Cluster("llm", pulumi_kubernetes.Provider(name)), {}
            if shared_parts:
                token = HuggingFaceSecret(f"{name}-hub", cluster=cluster, token="hf_x")
                parts["security"] = SecurityProfile(f"{name}-account", cluster=cluster)
                parts["cache"] = ModelCache(
                    f"{name}-cache", cluster=cluster, plans=[plan], token=token, **parts
                )
            engine = component(name, cluster=cluster, plan=plan, **parts)
            HaproxyEdge(f"{name}-edge", servings=[engine], host=KubernetesEdgeHost("edge", cluster))

    resources = made(program)
    names = [(each.typ, each.name) for each in resources if not each.typ.endswith(":Reservation")]
    assert len(names) == len(set(names))
    assert [job["metadata"]["name"] for job in of_kind(resources, "Job")] == ["chat-download"] * 3


def test_one_plan_twice_in_one_namespace_is_refused():
    def program():
        plan = planned()
        cache = ModelCache("models", cluster=Cluster("llm"), plans=[plan])
        for name in ("blue", "green"):
            LeaderWorkerGroup(name, cluster=Cluster("llm"), plan=plan, cache=cache)

    with pytest.raises(Refusal, match=r"green: would make the \w+ chat-pods in the namespace where blue"):
        made(program)


@pytest.mark.parametrize(("component", "target"), KINDS)
def test_the_targets_settings_reach_every_component(component, target):
    def program():
        plan = planned(
            target=target,
            storage_class="efs",
            cache=Cache(size="2Ti"),
            image_pull_secrets=["registry"],
            openshift=True,
            hf_token_secret={"name": "theirs", "key": "hub"},
            cluster_domain="corp.internal",
            security=Security(metrics_namespaces=["metrics"]),
        )
        cluster = Cluster("llm")
        security = SecurityProfile("pods", cluster=cluster)
        cache = ModelCache("models", cluster=cluster, plans=[plan], security=security)
        engine = component("chat", cluster=cluster, plan=plan, security=security, cache=cache)
        urls.append(HaproxyEdge("edge", cluster=cluster, servings=[engine]).url.apply(urls.append))

    urls = []
    resources = made(program)
    (claim,) = of_kind(resources, "Claim")
    assert claim["manifest"]["spec"]["storageClassName"] == "efs"
    assert claim["manifest"]["spec"]["resources"]["requests"]["storage"] == "2Ti"
    pods = list(pod_specs([each.inputs for each in resources if each.typ.startswith("kubernetes:")]))
    assert len(pods) >= 3
    assert all(pod["imagePullSecrets"] == [{"name": "registry"}] for pod in pods if "containers" in pod)
    assert "runAsNonRoot" in str(pods) and "runAsUser" not in str(pods)
    assert "'theirs'" in str(of_kind(resources, "Job"))
    assert all(
        "'metrics'" in str(policy["spec"]["ingress"]) for policy in of_kind(resources, "NetworkPolicy")
    )
    assert urls[-1] == "http://edge.llm.svc.corp.internal:8080"


def test_a_fixed_uid_on_the_targets_openshift_gets_its_binding_once():
    def program():
        cluster = Cluster("llm")
        security = SecurityProfile("pods", cluster=cluster, settings=Security(run_as_user=7))
        for name in ("chat", "code"):
            LeaderWorkerGroup(name, cluster=cluster, plan=planned(name, openshift=True), security=security)

    assert len(of_kind(made(program), "RoleBinding")) == 1


def engine(plan, cluster=None, **parts):
    return LeaderWorkerGroup("chat", cluster=cluster or Cluster("llm"), plan=plan, **parts)


def cache(*plans, namespace="llm", **settings):
    return ModelCache("models", cluster=Cluster(namespace), plans=plans, **settings)


def profile(**settings):
    return SecurityProfile("pods", cluster=Cluster("llm"), **settings)


REFUSED = {
    "does not download Qwen/Qwen3-8B for chat": lambda: engine(planned(), cache=cache(planned("other"))),
    "does not download Qwen/Qwen3-8B": lambda: engine(
        planned(), cache=cache(planned(model="Qwen/Qwen3-32B"))
    ),
    "uses models, which is in elsewhere": lambda: engine(
        planned(), cache=cache(planned(), namespace="elsewhere")
    ),
    "namespace: is theirs, and the Cluster's is llm": lambda: engine(planned(namespace="theirs")),
    "context: is eu, and the Kubernetes provider's is not set": lambda: engine(planned(context="eu")),
    "monitoring: makes objects only in an InferenceStack": lambda: engine(planned(monitoring=True)),
    "differ in openshift": lambda: engine(planned(openshift=True), security=profile(openshift=False)),
    "differ in size": lambda: cache(planned(cache=Cache(size="1Ti")), settings=Cache(size="2Ti")),
    "targets differ in storage_class": lambda: cache(planned(storage_class="a"), planned("code")),
    "has no model to take its size from": cache,
    "differ in existing_claim": lambda: cache(planned(cache=Cache(existing_claim="a")), existing_claim="b"),
    "uses pods, whose provider has another context": lambda: engine(
        planned(), Cluster("llm", pulumi_kubernetes.Provider("us", context="us")), security=profile()
    ),
    "name the edge's pods in the clients": lambda: HaproxyEdge(
        "e", cluster=Cluster("b"), servings=[engine(planned())]
    ),
    "which is not a Kubernetes name": lambda: SecurityProfile("My pods", cluster=Cluster("llm")),
    "settings.siz: is not a known key": lambda: cache(settings={"siz": "1Ti"}),
    "needs one place to run": lambda: HaproxyEdge("edge", servings=[]),
    "a ModelCache cannot be behind": lambda: HaproxyEdge(
        "e", cluster=Cluster("llm"), servings=[cache(planned())]
    ),
    "gpus_per_nod: is not a known key": lambda: LwsTarget(gpu="L4", gpus_per_nod=1),
}


@pytest.mark.parametrize("said", REFUSED)
def test_what_cannot_be_honoured_is_refused_in_the_way_that_pulumi_prints_plainly(said):
    with pytest.raises(pulumi.RunError, match=said) as raised:
        made(REFUSED[said])
    assert isinstance(raised.value, Refusal)


def test_refusing_loads_no_pulumi():
    script = "import sys, inferstack; inferstack.Refusal(); sys.exit('pulumi' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_cache_alone_is_its_claim():
    (claim,) = of_kind(made(lambda: cache(settings=Cache(size="1Ti"), storage_class="efs")), "Claim")
    assert claim["manifest"]["spec"] == {
        "accessModes": ["ReadWriteMany"],
        "storageClassName": "efs",
        "resources": {"requests": {"storage": "1Ti"}},
    }


def test_an_edge_alone_fronts_a_server_that_runs_already():
    def program():
        theirs = Backend("old", "chat", "vllm", (Address("vllm.llm.svc", 8000),), health_path="/health")
        edge = Edge(kubernetes=Exposure(expose="LoadBalancer"))
        HaproxyEdge("edge", cluster=Cluster("llm"), servings=[theirs], edge=edge)

    resources = made(program)
    assert "vllm.llm.svc" in of_kind(resources, "ConfigMap")[0]["data"]["haproxy.cfg"]
    assert of_kind(resources, "Deployment") and of_kind(resources, "ServiceAccount")


@pytest.mark.parametrize(("component", "target"), KINDS)
def test_a_draft_needs_a_cache_that_downloads_it(component, target):
    draft = {"model": "meta-llama/Llama-3.2-1B-Instruct", "num_speculative_tokens": 2}
    pool = target(gpu="H100-80GB", hf_token_secret={"name": "theirs", "key": "hub"})
    plain, drafted = (
        plan_deployment("chat", Deployment(model="meta-llama/Llama-3.1-8B-Instruct", speculative=it), pool)
        for it in ({}, draft)
    )

    def with_the_cache_of(plan):
        cluster = Cluster("llm")
        cache = ModelCache("models", cluster=cluster, plans=[plan])
        component("chat", cluster=cluster, plan=drafted, cache=cache)

    assert "Llama-3.2-1B" in str(of_kind(made(lambda: with_the_cache_of(drafted)), "Job"))
    with pytest.raises(Refusal, match=r"does not download meta-llama/Llama-3\.2-1B"):
        made(lambda: with_the_cache_of(plain))
    with pytest.raises(Refusal, match=r"speculative\.model: cannot be found beside"):
        made(lambda: component("chat", cluster=Cluster("llm"), plan=drafted, weights=Weights("own", "/m")))
