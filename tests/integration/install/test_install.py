"""Outside the checkout: a new environment, `inferstack init`, `make` or plain Pulumi, and a chat."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from inferstack.toolchain.pulumi import ensure_pulumi
from inferstack.verify.completion import direct_session
from tests.testbed.local import kill_all_under
from tests.testbed.needs import ROOT, require
from tests.testbed.ports import is_listening, own_ports
from tests.testbed.project import clean_environment, run

KEY = "sk-a-key-that-the-user-chose-0123456789"
UV = str(Path(sys.executable).with_name("uv"))
ENV = {
    name: value for name, value in clean_environment().items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")
}
ENV |= {"UV_SYSTEM_CERTS": "1", "PYTHON": sys.executable}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the work tree, so that uncommitted changes count and builds leave nothing here."""
    require((ROOT / ".git").exists(), "this copy is no git checkout")
    folder = tmp_path_factory.mktemp("repository")
    listed = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT, env=ENV)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.stdout.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Snapshot"]):
        run(["git", *command], cwd=folder, env=ENV)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """By way of a source distribution, which must therefore be whole too."""
    folder = tmp_path_factory.mktemp("built wheel")
    run([UV, "build", "--python", sys.executable, "--out-dir", folder], cwd=repository, env=ENV)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(repository, wheel):
    names = run(["git", "ls-files", "inferstack"], cwd=repository / "components", env=ENV).stdout.splitlines()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("inferstack/")} == set(names)
        assert (
            archive.read("inferstack/scaffold/files/project/Makefile.in") == (ROOT / "Makefile").read_bytes()
        )


def new_project(source, folder, env):
    """Its folder, and the edge's port."""
    run([UV, "venv", "--python", sys.executable, "tool"], cwd=folder, env=env)
    run([UV, "pip", "install", "--python", "tool", source], cwd=folder, env=env)
    run([folder / "tool/bin/inferstack", "init", "serving"], cwd=folder, env=env)
    shutil.rmtree(folder / "tool")
    project, (target_ports, edge_ports) = folder / "serving", own_ports("dev", ["smol"])
    stack = yaml.safe_load((project / "Pulumi.dev.yaml").read_text())
    # Other tests, or the developer, may be running the same stack on its usual ports.
    stack["config"]["inferstack:edge"] = edge_ports
    stack["config"]["inferstack:targets"]["local"] |= target_ports
    (project / "Pulumi.dev.yaml").write_text(yaml.safe_dump(stack))
    return project, edge_ports["port"]


def chat(url, key):
    body = {"model": "smol", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8}
    headers = {"Authorization": f"Bearer {key}"}
    reply = direct_session().post(f"{url}/v1/chat/completions", headers=headers, json=body, timeout=300)
    return reply.json()["choices"][0]["message"]["content"].strip()


@pytest.mark.thorough
def test_from_git_and_an_empty_folder_to_a_chat_completion(repository, tmp_path):
    env = {**ENV, "INFERSTACK_HOME": str(tmp_path / "services"), "PULUMI_CREDENTIALS_PATH": str(tmp_path)}
    project, port = new_project(f"git+{repository.as_uri()}", tmp_path, env)
    try:
        run(["make", "up"], cwd=project, env=env, timeout=1800)
        outputs = json.loads(run(["make", "outputs"], cwd=project, env=env).stdout)
        assert chat(outputs["endpointUrl"], outputs["apiKey"])
        run(["make", "down"], cwd=project, env=env)
        assert not is_listening(port)
    finally:
        kill_all_under(tmp_path)


@pytest.mark.parametrize("sdk", ["oldest", pytest.param("pinned", marks=pytest.mark.thorough)])
def test_plain_pulumi_serves_a_model_and_mixes_with_make(sdk, wheel, tmp_path):
    env = {**ENV, "INFERSTACK_HOME": str(tmp_path / "services"), "PULUMI_CREDENTIALS_PATH": str(tmp_path)}
    env |= {"PATH": f"{ensure_pulumi().parent}{os.pathsep}{env['PATH']}", "PULUMI_CONFIG_PASSPHRASE": "mine"}
    env["PULUMI_SKIP_UPDATE_CHECK"] = "true"
    project, port = new_project(wheel, tmp_path, env)
    if sdk == "oldest":
        oldest = re.search(r'"pulumi>=([\d.]+)', (ROOT / "pyproject.toml").read_text())[1]
        pins = re.sub(
            r"(?m)^(grpcio|protobuf|opentelemetry\S*)==.*\n", "", (project / "requirements.txt").read_text()
        )
        (project / "requirements.txt").write_text(re.sub(r"(?m)^pulumi==.*", f"pulumi=={oldest}", pins))

    def do(*command, **options):
        return run(command, cwd=project, env=env, **options)

    try:
        do("make", "install")
        wanted = re.search(r"(?m)^pulumi==(\S+)", (project / "requirements.txt").read_text())[1]
        assert list(project.glob(f".venv/lib/*/site-packages/pulumi-{wanted}*.dist-info"))
        do("pulumi", "login", tmp_path.as_uri())
        do("pulumi", "stack", "init", "dev")
        do("pulumi", "config", "set", "--secret", "inferstack:apiKey", stdin=KEY)
        do("pulumi", "config", "set", "--path", "inferstack:deployments.smol.replicas", "1")
        do("pulumi", "preview")
        do("pulumi", "up", "--yes", timeout=1800)
        assert chat(do("pulumi", "stack", "output", "endpointUrl").stdout.strip(), KEY)
        assert re.search(r"Resources:\n +\d+ unchanged\nDuration", do("make", "up").stdout)
        assert not list(project.glob(".inferstack/Pulumi*")) and not (project / ".inferstack/state").exists()
        do("pulumi", "destroy", "--yes")
        assert not is_listening(port)
    finally:
        kill_all_under(tmp_path)
    assert list((project / ".venv").glob("lib/*/site-packages/inferstack/scaffold/project.py"))
    assert (project / "manual/docs/setup.md").read_text() == (ROOT / "docs/setup.md").read_text()
