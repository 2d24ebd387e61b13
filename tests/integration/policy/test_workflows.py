"""The workflows under actionlint, and their scripts on a real repository and a stand-in for GitHub's API."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from inferstack.review.markdown import markdown, marker
from inferstack.review.report import Report
from inferstack.toolchain.conda import conda_environment
from tests.testbed.needs import ROOT
from tests.testbed.project import clean_environment, run

SCRIPTS = ROOT / ".github" / "scripts"
WORKFLOWS = {name: ROOT / ".github" / "workflows" / f"{name}.yml" for name in ("review", "deploy")}
BOT = {"login": "github-actions[bot]"}


def test_actionlint():
    program = conda_environment("actionlint-1.7.12", ["actionlint=1.7.12"]) / "bin" / "actionlint"
    shellcheck = Path(sys.executable).with_name("shellcheck")
    files = sorted((ROOT / ".github" / "workflows").glob("*.yml"))
    run([program, "-shellcheck", shellcheck, *files], cwd=ROOT, env=clean_environment())


def test_only_the_job_that_runs_none_of_the_change_can_write_and_a_fork_meets_no_secret():
    review, deploy = (yaml.safe_load(path.read_text()) for path in WORKFLOWS.values())
    assert review["permissions"] == deploy["permissions"] == {}
    for workflow, writers, trusted in ((review, ["comment"], ["preview"]), (deploy, [], ["preview", "up"])):
        jobs = workflow["jobs"]
        writes = {
            name: {k for k, v in job.get("permissions", {}).items() if v == "write"}
            for name, job in jobs.items()
        }
        assert [name for name in jobs if writes[name] - {"id-token"}] == writers
        assert [name for name in jobs if "id-token" in writes[name]] == trusted
        assert [name for name, job in jobs.items() if "secrets." in json.dumps(job)] == trusted
        assert [name for name, job in jobs.items() if "environment" in job] == trusted


@pytest.mark.parametrize(
    ("changed", "trusted", "previewed", "planned"),
    [
        (["Pulumi.prod.yaml"], "true", ["prod"], []),
        (["inferstack.prod.lock", "docs/a.md"], "true", ["prod"], []),
        (["policies/quotas.yaml"], "true", ["prod"], ["dev"]),
        (["Pulumi.prod.yaml"], "false", [], ["prod"]),
        (["-Pulumi.dev.yaml"], "true", [], ["dev"]),
        (["README.md", "Pulumi.$(id).yaml"], "true", [], []),
    ],
)
def test_affected_stacks(tmp_path, changed, trusted, previewed, planned):
    outputs = script(tmp_path, changed, "affected_stacks.py", TRUSTED=trusted)
    assert (outputs["previewed"], outputs["planned"], outputs["names"]) == (
        previewed,
        planned,
        {"prod": "acme/prod"},
    )


def script(folder, changed, name, *arguments, **variables):
    """Its outputs, or its error, after a commit that changes those files."""
    env = {
        **clean_environment(),
        "DEPLOYED_STACKS": '["acme/prod"]',
        "PYTHONDONTWRITEBYTECODE": "1",
        **variables,
    }
    env = {name: value for name, value in env.items() if not name.startswith("GIT_")}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run([*git, "init"], cwd=folder, env=env)
    for content, names in (
        ("base", ["Pulumi.yaml", "Pulumi.dev.yaml", "Pulumi.prod.yaml"]),
        ("new", changed),
    ):
        for each in names:
            file = folder / each.lstrip("-")
            file.parent.mkdir(exist_ok=True)
            file.unlink() if each.startswith("-") else file.write_text(content)
        run([*git, "add", "."], cwd=folder, env=env)
        run([*git, "commit", "--allow-empty", "-m", content], cwd=folder, env=env)
    result = run([sys.executable, SCRIPTS / name, *arguments], cwd=folder, env=env, check=False)
    pairs = (line.split("=", 1) for line in result.stdout.splitlines())
    return (
        result.stderr
        if result.returncode
        else {key: json.loads(value) for key, value in pairs if key != "base"}
    )


@pytest.mark.parametrize(("changed", "listed"), [(["-Pulumi.prod.yaml"], "prod"), ([], "production")])
def test_a_deployed_stack_must_have_its_file(tmp_path, changed, listed):
    said = script(tmp_path, changed, "affected_stacks.py", DEPLOYED_STACKS=json.dumps([listed]))
    assert f"there is no Pulumi.{listed}.yaml" in said


def test_one_stack_can_be_deployed_by_hand(tmp_path):
    def chosen(wanted):
        return script(
            tmp_path, [], "deploy.py", "choose", DEPLOYED_STACKS='["dev", "acme/prod"]', WANTED=wanted
        )

    assert chosen("")["stacks"] == ["dev", "prod"]
    assert chosen("acme/prod")["stacks"] == chosen("prod")["stacks"] == ["prod"]
    assert "not in DEPLOYED_STACKS" in chosen("other")


@pytest.mark.parametrize(("event", "deployed"), [("push", ["b"]), ("workflow_dispatch", ["a", "b"])])
def test_only_what_changes_is_deployed_and_nothing_after_a_failed_preview(tmp_path, event, deployed):
    for stack, diff in (("a", []), ("b", ["+ create a b"]), ("d", ["+ create a b"])):
        (tmp_path / f"{stack}.md").write_text(markdown(Report(stack, {}, {}, effects=[], diff=diff)))
    variables = {"STACKS": json.dumps(list("abcd")), "GITHUB_EVENT_NAME": event}
    assert script(tmp_path, [], "deploy.py", "changed", tmp_path, **variables) == {"stacks": deployed}


def test_only_the_head_of_the_branch_deploys(tmp_path):
    class Branch(Comments):
        def do_GET(self):
            assert self.path == "/repos/org/repo/git/ref/heads/main"
            self.answer({"object": {"sha": "newest"}})

    with HTTPServer(("127.0.0.1", 0), Branch) as github:
        threading.Thread(target=github.serve_forever, daemon=True).start()
        env = {"GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}", "GITHUB_REPOSITORY": "org/repo"}
        env |= {"GITHUB_REF_NAME": "main", "GITHUB_TOKEN": "x", "no_proxy": "*"}
        assert script(tmp_path, [], "deploy.py", "require-head", GITHUB_SHA="newest", **env) == {}
        assert "has moved on" in script(tmp_path, [], "deploy.py", "require-head", GITHUB_SHA="older", **env)
        github.shutdown()


class Comments(BaseHTTPRequestHandler):
    def do_GET(self):
        query = {key: int(value) for key, [value] in parse_qs(urlsplit(self.path).query).items()}
        end = query["page"] * query["per_page"]
        self.answer(self.server.comments[end - query["per_page"] : end])

    def do_POST(self):
        assert self.path == "/repos/org/repo/issues/7/comments"
        self.server.comments.append({"id": len(self.server.comments), "user": BOT, **self.sent()})
        self.answer({})

    def do_PATCH(self):
        self.server.comments[int(self.path.removeprefix("/repos/org/repo/issues/comments/"))] |= self.sent()
        self.answer({})

    def sent(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


def test_one_comment_for_each_stack_is_kept_up_to_date(tmp_path):
    quoted = [{"id": n, "user": {"login": "somebody"}, "body": marker("prod")} for n in range(120)]
    with HTTPServer(("127.0.0.1", 0), Comments) as github:
        github.comments = [dict(comment) for comment in quoted]
        threading.Thread(target=github.serve_forever, daemon=True).start()

        def headings(*stacks):
            env = dict.fromkeys(("GITHUB_TOKEN", "GITHUB_SERVER_URL", "GITHUB_RUN_ID", "COMMIT"), "x")
            env |= {
                "GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}",
                "GITHUB_REPOSITORY": "org/repo",
            }
            env |= {"PULL_REQUEST": "7", "PREVIEWED": json.dumps(stacks), "PLANNED": "[]"}
            subprocess.run([sys.executable, SCRIPTS / "comment.py", tmp_path], env=env, check=True)
            return [comment["body"].splitlines()[1] for comment in github.comments[len(quoted) :]]

        for stack in ("prod", "dev"):
            (tmp_path / f"{stack}.md").write_text(f"{marker(stack)}\n{stack} passed\n")
        assert headings("prod", "dev") == headings("prod", "dev") == ["prod passed", "dev passed"]
        (tmp_path / "prod.md").write_text("")
        assert headings("prod") == [
            "## Stack `prod`: not reviewed, because its job failed first",
            "## Stack `dev`: no longer affected",
        ]
        assert github.comments[: len(quoted)] == quoted
        github.shutdown()


def test_credentials_that_are_not_set_stay_unset_and_a_backend_is_required(tmp_path):
    script = SCRIPTS / "with_credentials.sh"
    env = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(tmp_path), "PULUMI_BACKEND_URL": ""}
    assert "No shared state backend" in run([script, "true"], cwd=tmp_path, env=env, check=False).stderr
    env |= {
        "PULUMI_BACKEND_URL": "file:///state",
        "PULUMI_CONFIG_PASSPHRASE": "",
        "KUBECONFIG_TEXT": "kind: Config",
    }
    shown = run([script, "sh", "-c", 'env; cat "$KUBECONFIG"'], cwd=tmp_path, env=env).stdout
    assert "PASSPHRASE" not in shown and "KUBECONFIG_TEXT" not in shown and shown.endswith("kind: Config\n")
    assert not list(tmp_path.iterdir())
    (tmp_path / "Pulumi.yaml").write_text("name: a\nbackend:\n  url: s3://state\n")
    assert run([script, "true"], cwd=tmp_path, env={"PATH": os.environ["PATH"]}, check=False).returncode == 0
