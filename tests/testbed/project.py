"""A throw-away copy of the project, driven through the real Pulumi CLI on a file backend."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from inferstack.toolchain.pulumi import pulumi_environment
from tests.testbed.releases import TODAY

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WITHOUT_A_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_AMBIENT = ("HF_TOKEN", "SSH_AUTH_SOCK", "CI", "MAKEFLAGS", "MAKELEVEL", "STACK", "KUBERNETES_SERVICE_HOST")

_NEWER_RANK_SCRIPT = """\
from inferstack.engines import launch
script = launch.rank_script().replace("    node = Node(", "    os.environ['SCRIPT'] = 'newer'; node = Node(")
launch.rank_script = lambda: script
"""


def clean_environment():
    """This process's environment without the user's own accounts, clusters and backend."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in _AMBIENT
        and (name == "PULUMI_HOME" or not name.startswith(("PULUMI_", "RUNAI_", "AWS_")))
    }
    return {
        **kept,
        "KUBECONFIG": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def example_settings(stack, release=TODAY):
    """One of the project's own stack files, as a `Project`'s config."""
    config = yaml.safe_load((release.checkout / f"Pulumi.{stack}.yaml").read_text())["config"]
    return {key.removeprefix("inferstack:"): value for key, value in config.items()}


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr


def run(command, *, cwd, env, check=True, timeout=900, stdin=""):
    done = subprocess.run(
        command, cwd=cwd, env=env, input=stdin, capture_output=True, text=True, timeout=timeout
    )
    result = Result(done.returncode, done.stdout, done.stderr)
    assert not check or result.returncode == 0, f"{command} failed:\n{result.text}"
    return result


class Project:
    """`config` is the `inferstack:` settings without that prefix; edit it between calls.

    `program` replaces `__main__.py`. `backend` is a folder, for projects that share one. `release` gives
    the project its files and its inferstack.
    """

    def __init__(
        self,
        directory,
        config=None,
        *,
        stack="test",
        providers=(),
        env=None,
        program=None,
        backend=None,
        release=TODAY,
    ):
        self.directory, self.stack, self.config = Path(directory), stack, config or {}
        self.directory.mkdir(parents=True, exist_ok=True)
        for name in ("Pulumi.yaml", "__main__.py"):
            shutil.copy(release.checkout / name, self.directory)
        if program:
            (self.directory / "__main__.py").write_text(program)
        shutil.copytree(release.checkout / "policies", self.directory / "policies", dirs_exist_ok=True)
        self.backend = Path(backend or self.directory / "state")
        self.backend.mkdir(exist_ok=True)
        self.env = {
            **clean_environment(),
            **pulumi_environment(providers),
            "PULUMI_BACKEND_URL": f"file://{self.backend}",
            "PULUMI_CONFIG_PASSPHRASE": "only-for-tests",
            "PULUMI_STACK": stack,
            "INFERSTACK_HOME": str(self.directory / "services"),
            **(env or {}),
        }
        self.install(release)
        self.pulumi("stack", "select", "--create", stack)

    @property
    def stack_file(self):
        return self.directory / f"Pulumi.{self.stack}.yaml"

    def install(self, release):
        """As `pip install` would: the project's own files stay as they are."""
        (self.directory / ".venv").unlink(missing_ok=True)
        (self.directory / ".venv").symlink_to(release.prefix)
        self.python, self.env = release.python, self.env | release.env

    def save(self):
        """Write `config` to the stack file, beside its salt and secrets."""
        stored = (yaml.safe_load(self.stack_file.read_text()) if self.stack_file.exists() else None) or {}
        secrets = {k: v for k, v in stored.get("config", {}).items() if isinstance(v, dict) and "secure" in v}
        stored["config"] = {**secrets, **{f"inferstack:{key}": value for key, value in self.config.items()}}
        self.stack_file.write_text(yaml.safe_dump(stored))

    def upgrade_rank_script(self):
        """As a newer inferstack would. Engines that the new script starts have SCRIPT=newer."""
        program = self.directory / "__main__.py"
        program.write_text(_NEWER_RANK_SCRIPT + program.read_text())

    def set_secret(self, key, value):
        self.pulumi("config", "set", "--secret", f"inferstack:{key}", stdin=value)

    def pulumi(self, *arguments, **options):
        self.save()
        return run(["pulumi", *arguments], cwd=self.directory, env=self.env, **options)

    def inferstack(self, *arguments, env=None, **options):
        self.save()
        command = [self.python, "-m", "inferstack", *arguments]
        return run(command, cwd=self.directory, env=self.env | (env or {}), **options)

    def up(self, *arguments, policy=True, **options):
        return self.pulumi("up", "--yes", "--skip-preview", *self._pack(policy), *arguments, **options)

    def failed_up(self, *arguments, **options):
        """The output of an `up` that must fail, and without a traceback of ours."""
        result = self.up(*arguments, check=False, **options)
        assert result.returncode != 0, result.text
        assert "Traceback (most recent call last)" not in result.text, result.text
        return result.text

    def preview(self, *arguments, policy=True, **options):
        return self.pulumi("preview", *self._pack(policy), *arguments, **options)

    def changes(self, **options):
        """The steps of a preview that are not `same`, as (operation, resource name)."""
        steps = json.loads(self.preview("--json", **options).stdout)["steps"]
        return [(s["op"], s["urn"].rpartition("::")[2]) for s in steps if s["op"] not in ("same", "read")]

    def destroy(self, *arguments, **options):
        return self.pulumi("destroy", "--yes", "--skip-preview", *arguments, **options)

    def outputs(self):
        return json.loads(self.pulumi("stack", "output", "--json", "--show-secrets").stdout)

    def exported_state(self):
        return self.pulumi("stack", "export").stdout

    def _pack(self, policy):
        return ("--policy-pack", "policies") if policy else ()
