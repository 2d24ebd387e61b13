"""Outside the checkout: a new environment, `inferstack init`, `make up`, and a chat completion."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from inferstack.verify.completion import direct_session
from tests.testbed.local import kill_all_under, own_ports
from tests.testbed.needs import ROOT, require
from tests.testbed.project import clean_environment, run
from tests.testbed.waiting import is_listening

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


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.thorough)])
def test_from_an_empty_folder_to_a_chat_completion(origin, request, repository, tmp_path):
    source = request.getfixturevalue("wheel") if origin == "wheel" else f"git+{repository.as_uri()}"
    env = {**ENV, "INFERSTACK_HOME": str(tmp_path / "services")}
    run([UV, "venv", "--python", sys.executable, "tool"], cwd=tmp_path, env=env)
    run([UV, "pip", "install", "--python", "tool", source], cwd=tmp_path, env=env)
    run([tmp_path / "tool/bin/inferstack", "init", "serving"], cwd=tmp_path, env=env)
    shutil.rmtree(tmp_path / "tool")

    project, (target_ports, edge_ports) = tmp_path / "serving", own_ports()
    stack = yaml.safe_load((project / "Pulumi.dev.yaml").read_text())
    # Other tests, or the developer, may be running the same stack on its usual ports.
    stack["config"]["inferstack:edge"] = edge_ports
    stack["config"]["inferstack:targets"]["local"] |= target_ports
    (project / "Pulumi.dev.yaml").write_text(yaml.safe_dump(stack))
    try:
        run(["make", "up"], cwd=project, env=env, timeout=1800)
        outputs = json.loads(run(["make", "outputs"], cwd=project, env=env).stdout)
        reply = direct_session().post(
            f"{outputs['endpointUrl']}/v1/chat/completions",
            headers={"Authorization": f"Bearer {outputs['apiKey']}"},
            json={"model": "smol", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8},
            timeout=300,
        )
        assert reply.json()["choices"][0]["message"]["content"].strip()
    finally:
        down = run(["make", "down"], cwd=project, env=env, check=False)
        stopped = not is_listening(edge_ports["port"])
        kill_all_under(tmp_path)
    assert down.returncode == 0, down.text
    assert stopped
    assert list((project / ".venv").glob("lib/*/site-packages/inferstack/scaffold/project.py"))
