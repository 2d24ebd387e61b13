import pytest
import yaml

from inferstack.checks.planning import plan_file
from inferstack.cli.main import main
from inferstack.kinds import KINDS
from inferstack.scaffold import project
from inferstack.scaffold.project import EXAMPLE_STACKS, FILES
from inferstack.scaffold.requirements import requirement_of
from tests.testbed.needs import ROOT

SOURCE = ("--source", "git+https://git.example.com/inferstack.git@v1")


@pytest.fixture(autouse=True)
def no_slow_schema(monkeypatch):
    monkeypatch.setattr(project, "schema_text", lambda: "{}")


def test_the_default_is_dev_alone_with_every_version_pinned(tmp_path):
    folder = tmp_path / "My Models!"
    assert main(["init", str(folder), *SOURCE]) == 0
    assert [path.name for path in folder.glob("Pulumi.*.yaml")] == ["Pulumi.dev.yaml"]
    assert yaml.safe_load((folder / "Pulumi.yaml").read_text())["name"] == "my-models"
    assert (folder / "Makefile").read_text() == (ROOT / "Makefile").read_text()
    assert list((folder / ".github/workflows").glob("*.yml"))
    _, own, *pins = (folder / "requirements.txt").read_text().splitlines()
    assert own == f"inferstack @ {SOURCE[1]}"
    names = {pin.partition("==")[0] for pin in pins}
    assert {"pulumi", "uv", "grpcio", "pydantic-core"} <= names
    assert not {"pytest", "mypy", "ruff"} & names


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gets_a_stack_that_plans(tmp_path, kind):
    assert main(["init", str(tmp_path), "--kind", kind.upper(), *SOURCE]) == 0
    plan = plan_file(tmp_path / f"Pulumi.{EXAMPLE_STACKS[kind]}.yaml")
    assert {deployment.target.kind for deployment in plan.deployments.values()} == {kind}


def test_templates_are_links_and_none_is_forgotten():
    assert [path.name for path in FILES.rglob("*.in") if not path.is_symlink()] == ["README.md.in"]
    linked = {path.resolve(strict=True) for path in FILES.rglob("*.in")}
    shared = [*(ROOT / "policies").glob("*.*"), *(ROOT / ".github").rglob("*.*"), *ROOT.glob("docs/*.md")]
    shared = [path for path in shared if "__pycache__" not in path.parts]
    assert [path for path in shared if path.resolve() not in linked] == []


def test_nothing_is_overwritten_or_half_written(tmp_path, capsys):
    (tmp_path / "Makefile").write_text("mine")
    (tmp_path / "policies").write_text("a file")
    assert main(["init", str(tmp_path), *SOURCE]) == 2
    said = capsys.readouterr().err
    assert "Makefile: exists already" in said
    assert "policies: is not a folder" in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["Makefile", "policies"]


def test_a_new_repositorys_own_files_are_kept(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    (tmp_path / ".gitignore").write_text("*.log")
    assert main(["init", str(tmp_path), *SOURCE]) == 0
    assert (tmp_path / "README.md").read_text() == "mine"
    assert {"*.log", ".inferstack/"} <= set((tmp_path / ".gitignore").read_text().splitlines())


@pytest.mark.parametrize(
    "source",
    [
        "git+https://me:hunter2@git.example.com/x.git",
        "git+https://hunter2@git.example.com/x.git",
        "no/such.whl",
    ],
)
def test_a_bad_source_is_refused(tmp_path, capsys, source):
    assert main(["init", str(tmp_path / "new"), "--source", source]) == 2
    assert "hunter2" not in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("recorded", "requirement"),
    [
        ({"url": "file:///my%20wheels/i.whl", "archive_info": {}}, "inferstack @ file:///my%20wheels/i.whl"),
        ({"url": "file:///src", "dir_info": {"editable": True}}, "-e file:///src"),
        (
            {
                "url": "ssh://git@host/r.git",
                "vcs_info": {"vcs": "git", "commit_id": "abc"},
                "subdirectory": "sub",
            },
            "inferstack @ git+ssh://git@host/r.git@abc#subdirectory=sub",
        ),
    ],
)
def test_the_project_depends_on_where_the_package_came_from(recorded, requirement):
    assert requirement_of(recorded) == requirement
