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
from inferstack.spec.load import load_stack, stack_name_of
from inferstack.spec.stack import Stack
from inferstack.toolchain.cache import say
from inferstack.toolchain.pulumi import pulumi_environment
from inferstack.toolchain.state import LOCAL_FOLDER, THROW_AWAY_STACKS, StackState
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
    state, purpose = StackState(Path.cwd(), arguments.stack), arguments.purpose
    stack = _load(state, needed=purpose != "state")
    if purpose == "up" and state.is_local and state.stack not in THROW_AWAY_STACKS:
        _warn_of_local_state(state.stack)
    providers: set[str] = set()
    for name, target in stack.targets.items() if stack else ():
        if KINDS[target.kind].kubernetes:
            providers.add("kubernetes")
        if isinstance(target, HostsTarget) and needs_command_provider(target):
            providers.add("command")
        if stack and isinstance(target, HostsTarget) and purpose == "up":
            prepare(stack, name, state.directory, stack_name_of(state.stack_file))
    env = {**state.environment(), **pulumi_environment(sorted(providers))}
    if stack and state.stack in THROW_AWAY_STACKS:
        # Pulumi would fetch a provider for every SDK that is installed, used or not.
        env["PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"] = "true"
    if purpose != "state":
        state.ensure_exists(env)
    elif state.is_local and not state.local_files:
        say(f"this checkout has no state for {state.stack}. {_IF_LOST}")
    for file in state.local_files if purpose == "up" else ():
        require_room(file)
    for name, value in env.items():
        print(f"export {name}={shlex.quote(value)}")
    return 0


def _load(state: StackState, needed: bool) -> Stack | None:
    """A stack whose file is broken or gone can still be destroyed."""
    if not needed and (state.stack_file.exists() or state.config_file.exists()):
        with contextlib.suppress(Refusal):
            return load_stack(state.stack_file)
        return None
    if not state.stack_file.exists():
        known = (
            path.name.removeprefix("Pulumi.").removesuffix(".yaml") for path in Path().glob("Pulumi.*.yaml")
        )
        raise Refusal(Problem(state.stack_file.name, "does not exist.", did_you_mean(state.stack, known)))
    stack = load_stack(state.stack_file)
    if not state.is_plain_yaml:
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
