"""A copy of the working tree, driven through `make` as a newcomer would."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import yaml

from inferstack.toolchain.stack_file import secrets_in
from tests.testbed.local import kill_all_under, processes_under
from tests.testbed.ports import own_ports
from tests.testbed.project import clean_environment, run
from tests.testbed.releases import TODAY


class Clone:
    """`stack` is one of the project's own stack files, moved to free ports. Edit `config`, then `make`.

    `later` names the deployments that will be added, so that their ports are reserved too.
    """

    def __init__(self, folder, stack, release=TODAY, later=()):
        self.directory, self.stack = Path(folder) / "a clone", stack
        self.directory.mkdir()
        for name in ("Makefile", "Pulumi.yaml", "__main__.py", ".gitignore", f"Pulumi.{stack}.yaml"):
            shutil.copy(release.checkout / name, self.directory)
        shutil.copytree(release.checkout / "policies", self.directory / "policies")
        (self.directory / "requirements.txt").touch()
        self.stack_file = self.directory / f"Pulumi.{stack}.yaml"
        self.config = yaml.safe_load(self.stack_file.read_text())["config"]
        self.deployments = self.config["inferstack:deployments"]
        self._with_ports = {*self.deployments, *later}
        target, edge = own_ports(stack, self._with_ports)
        self.target = self.config["inferstack:targets"]["local"]
        self.target |= target
        self.config["inferstack:edge"] = edge
        self.services = Path(folder) / "services"
        self.env = {**clean_environment(), "INFERSTACK_HOME": str(self.services)}
        # The user's own `pulumi login` must not receive test stacks.
        self.env["PULUMI_CREDENTIALS_PATH"] = str(folder)
        self.install(release)
        self.save()
        for command in (["init", "--quiet"], ["add", "--all"]):
            subprocess.run(["git", *command], cwd=self.directory, check=True)

    def install(self, release):
        """Links to its environment, so that `make` finds it installed and writes nothing there."""
        environment = self.directory / ".venv"
        shutil.rmtree(environment, ignore_errors=True)
        environment.mkdir()
        for name in ("bin", "lib", "pyvenv.cfg"):
            (environment / name).symlink_to(release.prefix / name)
        (environment / ".installed").touch()
        self.python, self.env = release.python, self.env | release.env

    def save(self):
        """Writes `config` to the stack file, beside the salt and the secrets that Pulumi put there."""
        identities = {each.get("renamedFrom", name) for name, each in self.deployments.items()}
        assert identities <= self._with_ports, "name each added deployment in `later`"
        stored = yaml.safe_load(self.stack_file.read_text())
        secrets = {key: stored["config"][key] for key in secrets_in(self.stack_file)}
        self.stack_file.write_text(yaml.safe_dump({**stored, "config": {**secrets, **self.config}}))

    def make(self, goal, *variables, **options):
        self.save()
        command = ["make", goal, f"STACK={self.stack}", *variables]
        return run(command, cwd=self.directory, env=self.env, **options)

    def up(self, *variables, **options):
        return self.make("up", "PULUMI_FLAGS=--skip-preview", *variables, **options)

    def failed_up(self, *variables):
        result = self.up(*variables, check=False)
        assert result.returncode != 0 and "Traceback (most" not in result.text, result.text
        return result.text

    def inferstack(self, command, *arguments, **options):
        words = [self.python, "-m", "inferstack", command, self.stack_file.name, *arguments]
        return run(words, cwd=self.directory, env=self.env, **options)

    def pulumi(self, *arguments, **options):
        return self.by_hand(f"pulumi {shlex.join(arguments)}", **options)

    def by_hand(self, command, **options):
        """As the manual shows."""
        script = f'eval "$(.venv/bin/inferstack setup --for preview {self.stack})" && {command}'
        return run(["sh", "-c", script], cwd=self.directory, env=self.env, **options)

    def destroy(self):
        return self.make("down", "PULUMI_FLAGS=--skip-preview")

    def outputs(self):
        return json.loads(self.make("outputs").stdout)

    def processes(self):
        return processes_under(self.services)

    def pids(self):
        return {process.pid for process in self.processes()}

    def reboot(self):
        kill_all_under(self.services)
