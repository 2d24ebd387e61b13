"""`inferstack review`: a preview in serving terms, as Markdown."""

import argparse
import dataclasses
import os
import subprocess
import sys
from pathlib import Path

from inferstack.cli.arguments import STACK_NAME
from inferstack.errors import Failure, Problem, Refusal
from inferstack.policy.quotas import OF_ANOTHER_COMMIT, QUOTAS_FILE
from inferstack.review.markdown import markdown
from inferstack.review.preview import Preview, read_preview
from inferstack.review.redaction import known_secrets, redacted
from inferstack.review.report import Report
from inferstack.review.sources import gather
from inferstack.spec.documents import read_text
from inferstack.spec.load import stack_name_of
from inferstack.toolchain.pulumi import pulumi_environment
from inferstack.toolchain.state import StackState

_LARGEST_PREVIEW_BYTES = 256 * 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="a stack file, to preview it; or what `pulumi preview --json` printed (- for standard input)",
    )
    parser.add_argument("--stack", help="the stack's name, where FILE does not say it")
    parser.add_argument(
        "--policy-pack", type=Path, metavar="DIR", help="default: policies, beside the stack file"
    )
    parser.add_argument(
        "--offline", action="store_true", help="plan the stack file; needs no backend or secret"
    )
    parser.add_argument(
        "--base", type=Path, metavar="FILE", help="with --offline: the stack file before the change"
    )


def run(arguments: argparse.Namespace) -> int:
    """0 if the change can be deployed, else 1. The review is written either way."""
    file: Path | None = arguments.file
    base: Path | None = arguments.base
    saved = file if file and file.suffix not in (".yaml", ".yml") else None
    if saved and arguments.offline:
        raise Refusal(Problem(str(saved), "is not a stack file, which --offline needs."))
    preview = read_preview(_read(saved)) if saved else None
    named = preview.stack if preview else stack_name_of(file) if file else None
    stack = _stack_name(arguments.stack or named, preview)
    stack_file = file if file and not saved else Path(f"Pulumi.{stack.rpartition('/')[2]}.yaml")
    pack = arguments.policy_pack or stack_file.parent / "policies"
    if not saved and not stack_file.exists() and not (arguments.offline and base and base.exists()):
        raise Refusal(Problem(str(stack_file), "does not exist.", "Run this in the project's folder."))
    if arguments.policy_pack and (saved or arguments.offline) and not (pack / QUOTAS_FILE).exists():
        fix = "Give --policy-pack the folder that holds it."
        raise Refusal(Problem(str(pack / QUOTAS_FILE), "does not exist, so no quota would be checked.", fix))
    if not arguments.offline and not preview:
        preview = _preview(stack, stack_file.parent, pack)
    report = gather(stack.rpartition("/")[2], stack_file, pack, preview, base)
    sys.stdout.buffer.write(markdown(_redacted(report, preview)).encode())
    return 0 if report.passed else 1


def _read(file: Path) -> str:
    if str(file) == "-":
        return sys.stdin.buffer.read(_LARGEST_PREVIEW_BYTES).decode(errors="replace")
    return read_text(file, _LARGEST_PREVIEW_BYTES)


def _stack_name(given: str | None, preview: Preview | None) -> str:
    name = given or os.environ.get("PULUMI_STACK") or ("unknown" if preview else "")
    if not STACK_NAME.fullmatch(name):
        found = f"{name[:60]!r} is not a stack's name." if name else "is needed."
        raise Refusal(Problem("--stack", found, "Write `inferstack review Pulumi.prod.yaml`."))
    return name


def _preview(stack: str, directory: Path, pack: Path) -> Preview:
    """On the same backend and with the same passphrase as `make preview`. A shared backend is only read."""
    state, pack = StackState(directory.resolve(), stack), pack.resolve()
    try:
        env = {**os.environ, **state.environment(pulumi_environment())}
        if state.is_local:
            state.ensure_exists(env)
    except (Failure, Refusal) as error:
        return Preview(errors=[str(error)])
    env["PULUMI_ENABLE_STREAMING_JSON_PREVIEW"] = "true"
    # Else a self-managed backend serialises the whole state after each step, only to discard it.
    env["PULUMI_SKIP_CHECKPOINTS"] = "true"
    if pack.parent != state.directory:
        env[OF_ANOTHER_COMMIT] = "true"
    with state.flags() as flags:
        command = ["pulumi", "preview", "--json", "--non-interactive", "--policy-pack", str(pack), *flags]
        done = subprocess.run(
            command, cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    preview = read_preview((done.stderr + b"\n" + done.stdout).decode(errors="replace"))
    if done.returncode and not preview.errors:
        preview.errors.append("preview failed")
    return preview


def _redacted(report: Report, preview: Preview | None) -> Report:
    """Before any line is cut short, which could leave half a secret that no longer matches."""
    resources = [side for step in (preview.steps if preview else ()) for side in (step.old, step.new) if side]
    secrets = known_secrets(os.environ, resources)
    return dataclasses.replace(
        report,
        findings=[dataclasses.replace(f, message=redacted(f.message, secrets)) for f in report.findings],
        for_clients=[
            dataclasses.replace(e, sentence=redacted(e.sentence, secrets)) for e in report.for_clients
        ],
        errors=[redacted(line, secrets) for line in report.errors],
        warnings=[redacted(line, secrets) for line in report.warnings],
        diff=[redacted(line, secrets) for line in report.diff],
    )
