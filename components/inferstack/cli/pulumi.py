"""`inferstack pulumi`: one plain `pulumi` command, after set-up. Of `up` and `destroy` it prints the gist."""

import argparse
import contextlib
import getpass
import json
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from inferstack.checks.planning import plan_file
from inferstack.cli.progress import Progress
from inferstack.cli.setup import set_up
from inferstack.cli.summary import summary_lines
from inferstack.errors import Failure, Refusal
from inferstack.plan.report import plan_text
from inferstack.toolchain import programs
from inferstack.toolchain.stack_file import encryption
from inferstack.toolchain.state import PASSPHRASE_VARIABLES, StackState

_PURPOSES = {
    "up": "up",
    "preview": "preview",
    "config set": "config",
    "config set-all": "config",
    "stack init": "init",
}
_RUNS = ("up", "preview", "destroy")
_ASK_FOR_PULUMIS_OWN_DISPLAY = {"--diff", "--json", "-j", "--debug", "-d", "--help", "-h"}
_LOG_LINES_SHOWN = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stack", help="the stack's name")
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="COMMAND", help="pulumi's command and flags"
    )


def run(arguments: argparse.Namespace) -> int:
    state, words = StackState(Path.cwd(), arguments.stack), list(arguments.words)
    verb = words[0] if words else ""
    env = {**os.environ, **set_up(state, _PURPOSES.get(verb) or _PURPOSES.get(" ".join(words[:2]), "state"))}
    if verb not in _RUNS:
        os.execvpe("pulumi", ["pulumi", *words], env)
    if verb == "preview":
        # A preview saves nothing, yet on a file backend it would serialize the whole state after every step.
        env["PULUMI_SKIP_CHECKPOINTS"] = "true"
    calm = verb != "preview" and "--yes" in words and not _ASK_FOR_PULUMIS_OWN_DISPLAY & set(words)
    if calm:
        env |= _passphrase(state, env)
        print(f"{'Updating' if verb == 'up' else 'Destroying'} {state.stack}.", flush=True)
    log, progress = state.local_folder / f"{state.name}.log", Progress()
    with state.flags() as flags, log.open("wb") if calm else contextlib.nullcontext() as output:
        status = _follow(["pulumi", *words, *flags], env, output, progress)
    if status:
        causes = progress.causes()
        if calm:
            print(
                f"\nThe {verb} failed. Pulumi's whole output is in {log.relative_to(state.directory)}.",
                file=sys.stderr,
            )
            causes = causes or log.read_text("utf-8", "replace").strip().splitlines()[-_LOG_LINES_SHOWN:]
        print("\n".join(["", *causes]), file=sys.stderr)
    elif not {"--json", "-j", "--help", "-h"} & set(words):
        _say([*(progress.outcome() if calm else ()), *_last_words(verb, state, env)])
    return status


def _passphrase(state: StackState, env: Mapping[str, str]) -> dict[str, str]:
    """Pulumi asks for it only where its own output goes to the terminal."""
    needed = "encryptionsalt" in encryption(state.stack_file) and not env.keys() & set(PASSPHRASE_VARIABLES)
    asks = needed and sys.stdin.isatty()
    return {PASSPHRASE_VARIABLES[0]: getpass.getpass(f"Passphrase of {state.stack}: ")} if asks else {}


def _follow(command: list[str], env: Mapping[str, str], log: IO[bytes] | None, progress: Progress) -> int:
    """With `log`, Pulumi's own output goes there, and its events are shown in its place."""
    reading, writing = os.pipe()
    # The flag by which Pulumi's Automation API gets the same events.
    command, env = [*command, "--event-log", f"/dev/fd/{writing}"], {**env, "PULUMI_DEBUG_COMMANDS": "true"}
    with subprocess.Popen(command, env=env, stdout=log, stderr=log, pass_fds=[writing]) as process:
        os.close(writing)
        # Ctrl-C reaches Pulumi too, and it must be left to save the state.
        signal.signal(signal.SIGINT, lambda *_: _say(["Stopping. Press Ctrl-C again to stop at once."]))
        signal.signal(signal.SIGTERM, lambda *_: process.send_signal(signal.SIGINT))
        for line in _lines(reading, process):
            news = list(progress.read(json.loads(line)) if line else progress.while_quiet())
            _say(news if log else ())
    return process.returncode


def _lines(descriptor: int, process: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """An empty one each second without any. A service that Pulumi starts may keep the pipe open."""
    pending = b""
    with selectors.DefaultSelector() as selector, open(descriptor, "rb", buffering=0) as pipe:
        selector.register(pipe, selectors.EVENT_READ)
        while (ready := selector.select(1)) or process.poll() is None:
            chunk = pipe.read(2**16) if ready else b""
            if ready and not chunk:
                return
            *lines, pending = (pending + chunk).split(b"\n")
            yield from [*lines, b""]


def _last_words(verb: str, state: StackState, env: Mapping[str, str]) -> Iterator[str]:
    if verb == "up":
        outputs = json.loads(programs.run(["pulumi", "stack", "output", "--json"], env=env))
        yield from summary_lines(outputs, state.stack) if "topology" in outputs else ()
    elif verb == "preview":
        # The program has passed it, and may have had a token or an ESC environment that this lacks.
        with contextlib.suppress(Refusal, Failure):
            yield f"\n{plan_text(plan_file(state.stack_file))}"


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        with contextlib.suppress(BrokenPipeError):  # an update must not end with its reader
            print(line, flush=True)
