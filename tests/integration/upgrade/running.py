"""A stack of the last release on each kind of target, with what an upgrade test needs to see of it."""

import json
import secrets
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

from inferstack.verify.completion import direct_session
from tests.integration.cluster.kserve_stack import kserve_stack
from tests.integration.cluster.lws_stack import LwsStack, lws_stack
from tests.integration.ssh.calling import Caller
from tests.testbed.clone import Clone
from tests.testbed.cluster.hub import Hub
from tests.testbed.hosts.index import host_python_version
from tests.testbed.hosts.site import open_site
from tests.testbed.local import complete
from tests.testbed.model_listing import ModelListing
from tests.testbed.project import Project, example_settings, run
from tests.testbed.runai.contract import Contract
from tests.testbed.runai.server import FakeRunai
from tests.testbed.runai.tenant import CLIENT_SECRET
from tests.unit.plan.support import LLAMA_405B


@dataclass
class Running:
    project: Project | Clone
    ask: Callable
    """One request, with the URL, the key and the certificate authority that the stack had at first."""
    engines: Callable[[], set]
    """The ids of the engines' pods, or of their processes and their rank scripts'."""
    engines_per_replica: int = 1
    near_the_hub: Callable = nullcontext

    def inferstack(self, *arguments):
        project = self.project
        project.save()
        return run([project.python, "-m", "inferstack", *arguments], cwd=project.directory, env=project.env)

    def lock(self):
        """Runs `inferstack lock`, and gives the format of the file."""
        with self.near_the_hub():
            self.inferstack("lock", self.project.stack_file)
        return json.loads((self.project.directory / f"inferstack.{self.project.stack}.lock").read_text())[
            "version"
        ]


@contextmanager
def dev(folder, release, _request):
    """Real Ollama, through the release's own Makefile and stack file."""
    clone = Clone(folder, "dev", release)
    outputs = cache(clone.outputs)
    try:
        yield Running(
            clone,
            lambda: complete(outputs(), "smol", prompt=f"{secrets.token_hex(2)},", max_tokens=1),
            lambda: {process.pid for process in clone.processes() if process.cmdline()[-1:] == ["serve"]},
            engines_per_replica=2,
        )
    finally:
        clone.reboot()


@contextmanager
def ssh_hosts(folder, release, _request):
    """Two hosts, with TLS at the edge and at a gate. The engine is the stand-in."""
    with open_site(folder, 2) as site:
        for machine in site.machines:
            machine.add_gpus(1)
        target = site.target(site.machines, gpu="H100-80GB", python={"version": host_python_version()})
        config = {
            "targets": {"pool": target},
            "deployments": {"chat": site.deployment(replicas=2, env={"FAKE_TOKEN_SECONDS": "0.02"})},
            "edge": {"keys": {"search": {}}},
        }
        project = site.project("upgrade", config, release=release, env={"HF_ENDPOINT": site.hub.url})
        caller = cache(lambda: Caller(project, "chat"))
        yield Running(
            project,
            lambda: caller()(),
            lambda: {process.pid for machine in site.machines for process in machine.named("serve")},
            engines_per_replica=2,
        )


@contextmanager
def _on_the_cluster(make_stack, folder, release, request, **target):
    cluster = request.getfixturevalue("cluster")
    with (
        Hub(cluster) as hub,
        make_stack(folder, cluster, hub, cluster.images.fake_vllm, release=release) as stack,
    ):
        stack.target |= {"gpu": "H100-80GB", "gpusPerNode": 1, **target}
        stack.chat["env"] = {"FAKE_TOKEN_SECONDS": "0.02"}
        stack.edge["keys"] = {"search": {}}

        @contextmanager
        def near_the_hub():
            stack.env["HF_ENDPOINT"] = hub.url
            with cluster.network():
                yield
            del stack.env["HF_ENDPOINT"]

        yield Running(stack, lambda: stack.post({}), stack.uids, 2, near_the_hub)


def lws(folder, release, request):
    """With no room for a spare replica, so that a restart is an outage."""
    return _on_the_cluster(lws_stack, folder, release, request, nodes=2)


def kserve(folder, release, request):
    return _on_the_cluster(kserve_stack, folder, release, request)


@contextmanager
def _on_runai(project, fake, name):
    project.env |= {"RUNAI_CLIENT_SECRET": CLIENT_SECRET, "HF_TOKEN": "hf_not_a_real_token"}
    fake.tenant.cluster.start_seconds = 1  # so that an outage cannot fall between two requests

    def ask():
        headers = {"Authorization": f"Bearer {next(reversed(fake.tenant.tokens))}"}
        url = f"{fake.url}/gateway/{name}/v1/completions"
        return direct_session().post(url, json={"model": name, "prompt": "Hi"}, headers=headers, timeout=30)

    with ModelListing({}, gated=[LLAMA_405B]) as hub:
        project.env["HF_ENDPOINT"] = hub.url
        yield Running(
            project, ask, lambda: set(fake.tenant.cluster.state(fake.tenant.live(name)).pods.values()), 2
        )


@contextmanager
def runai(folder, release, _request):
    """The release's own stack file, against the stand-in tenant."""
    with FakeRunai(Contract()) as fake:
        config = example_settings("runai", release)
        config["targets"]["tenant"] |= fake.target()
        with _on_runai(Project(folder, config, release=release), fake, "llama") as running:
            yield running


@contextmanager
def runai_program(folder, release, _request):
    """The release's examples/runai."""
    with FakeRunai(Contract()) as fake:
        config = {"target": fake.target(), "deployment": {"model": LLAMA_405B}}
        program = (release.checkout / "examples/runai/__main__.py").read_text()
        project = Project(folder, config, program=program, release=release)
        project.set_secret("teamSecret", CLIENT_SECRET)
        project.set_secret("hubToken", "hf_not_a_real_token")
        with _on_runai(project, fake, "chat") as running:
            yield running


@contextmanager
def kubernetes_program(folder, release, request):
    """The release's examples/kubernetes."""
    cluster, namespace = request.getfixturevalue("cluster"), f"example-{secrets.token_hex(3)}"
    program = (release.checkout / "examples/kubernetes/__main__.py").read_text()
    with Hub(cluster) as hub:
        stack = LwsStack(
            folder, cluster, namespace, hub, cluster.images.fake_vllm, program=program, release=release
        )
        stack.config = {
            "namespace": namespace,
            "target": stack.target,
            "deployment": stack.chat,
            "edge": stack.edge,
        }
        stack.set_secret("hubToken", "hf_not_a_real_token")

        @cache
        def outputs():
            address = stack.get("service", "edge")["spec"]["clusterIP"]
            return {**stack.outputs(), "endpointUrl": f"http://{address}:8080"}

        def ask():
            known = outputs()
            with cluster.network():
                return complete(known, "chat")

        try:
            yield Running(stack, ask, stack.uids, 2)
        finally:
            cluster.kubectl("delete", "namespace", namespace, "--wait=false", "--ignore-not-found")
