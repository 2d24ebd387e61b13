"""`inferstack setup`: installs what a stack needs, and prints the environment in which `pulumi` runs it."""

import argparse
import contextlib
import os
import shlex
from pathlib import Path

from inferstack.errors import Problem, Refusal
from inferstack.hosts.local import needs_command_provider, prepare
from inferstack.kinds import KINDS
from inferstack.spec.base import did_you_mean
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.load import load_stack, stack_name_of, unseen_config
from inferstack.spec.stack import AnyTarget, Stack
from inferstack.toolchain.cache import say
from inferstack.toolchain.first_run import announce
from inferstack.toolchain.pulumi import pulumi_environment
from inferstack.toolchain.stack_file import LOCAL_FOLDER, top_level
from inferstack.toolchain.state import THROW_AWAY_STACKS, StackState
from inferstack.toolchain.state_files import require_room

_IF_LOST = "If it was lost while the stack ran, `make up` says how to take over, and `make down` then works."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stack", nargs="?", default="dev", help="the stack's name (default: dev)")
    parser.add_argument(
        "--for",
        dest="purpose",
        choices=("up", "preview", "state"),
        default="up",
        help="`preview` installs no engine; `state` is for commands that do not run the program",
    )


def run(arguments: argparse.Namespace) -> int:
    for name, value in set_up(StackState(Path.cwd(), arguments.stack), arguments.purpose).items():
        print(f"export {name}={shlex.quote(value)}")
    return 0


def set_up(state: StackState, purpose: str) -> dict[str, str]:
    """Installs what is missing, and returns the variables under which `pulumi` runs the stack."""
    stack = _load(state, needed=purpose in ("up", "preview"))
    targets = stack.targets if stack else {}
    here_only = bool(targets) and all(_only_this_machine(target) for target in targets.values())
    if purpose == "up" and state.is_local and not here_only and state.stack not in THROW_AWAY_STACKS:
        _warn_of_local_state(state.stack)
    providers = {"kubernetes" for target in targets.values() if KINDS[target.kind].kubernetes}
    providers |= {
        "command" for it in targets.values() if isinstance(it, HostsTarget) and needs_command_provider(it)
    }

    def install() -> dict[str, str]:
        for name, target in targets.items():
            if stack and isinstance(target, HostsTarget) and purpose == "up":
                prepare(stack, name, state.directory, state.name)
        return pulumi_environment(sorted(providers))

    announce(install)
    env = state.environment(install())
    if here_only:
        # Pulumi would fetch a provider for every SDK that is installed, used or not.
        env["PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"] = "true"
    if purpose not in ("state", "init"):
        state.ensure_exists(env)
    elif purpose == "state" and state.is_local and not state.local_files:
        say(f"this checkout has no state for {state.stack}. {_IF_LOST}")
    for file in state.local_files if purpose == "up" else ():
        require_room(file)
    return env


def _only_this_machine(target: AnyTarget) -> bool:
    return isinstance(target, HostsTarget) and not needs_command_provider(target)


def _load(state: StackState, needed: bool) -> Stack | None:
    """None where it is for the program to judge. A stack whose file is broken or gone can be destroyed."""
    known = [stack_name_of(path) for path in Path().glob("Pulumi.*.yaml")]
    if not state.stack_file.exists() and (needed or (state.is_local and not state.local_files)):
        raise Refusal(Problem(state.stack_file.name, "does not exist.", did_you_mean(state.name, known)))
    if not needed or unseen_config(state.stack_file):
        with contextlib.suppress(Refusal):
            return load_stack(state.stack_file)
        return None
    stack = load_stack(state.stack_file)
    if top_level(state.stack_file) is None:
        raise Refusal(
            Problem(state.stack_file.name, "is not YAML that Pulumi can read.", "Indent it with spaces.")
        )
    return stack


def _warn_of_local_state(stack: str) -> None:
    problem = Problem(
        f"stack {stack}",
        f"its state and passphrase would be only in {LOCAL_FOLDER}/ on this machine. "
        "If that is lost, what it deploys keeps running and cannot be updated or destroyed.",
        "Run `pulumi login`, or set PULUMI_BACKEND_URL, to use a backend that outlives this checkout.",
    )
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        raise Refusal(problem)
    say(f"warning: {problem}")
