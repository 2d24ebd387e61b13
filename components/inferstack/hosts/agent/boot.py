"""Starts a service again after a reboot: through systemd where there is one, else through cron."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from inferstack.errors import Failure
from inferstack.toolchain.cache import locked, say, short_digest, write_file
from inferstack.toolchain.programs import find_program, run


def enable(
    name: str, folder: Path, command: Sequence[str], env: Mapping[str, str], stop_seconds: int
) -> bool:
    """Whether systemd has now started it too."""
    exports = [f"export {key}={shlex.quote(value)}" for key, value in sorted(env.items())]
    lines = [
        "#!/bin/sh",
        f"cd {shlex.quote(str(folder))} || exit",
        *exports,
        f"exec {shlex.join(command)}",
        "",
    ]
    script = folder / "boot.sh"
    write_file(script, "\n".join(lines), 0o700)
    if has_systemd() and _lingers():
        write_file(_unit_file(name), unit_text(name, script, stop_seconds), 0o644)
        _systemctl("daemon-reload")
        _systemctl("enable", "--now", _unit_file(name).name)
        return True
    if find_program("crontab"):
        _set_cron_line(name, "@reboot " + shlex.quote(str(script)).replace("%", r"\%"))
    else:
        say(f"this host has neither systemd nor cron, so after a reboot {name} needs another `up`")
    return False


def disable(name: str) -> None:
    unit = _unit_file(name)
    if unit.exists():
        _systemctl("disable", "--now", unit.name)
        unit.unlink()
        _systemctl("daemon-reload")
    if find_program("crontab"):
        _set_cron_line(name, None)


def unit_text(name: str, script: Path, stop_seconds: int) -> str:
    quoted = re.sub(r'(["\\])', r"\\\1", str(script)).replace("%", "%%").replace("$", "$$")
    return f"""\
[Unit]
Description=inferstack {name}
Wants=network-online.target
After=network-online.target remote-fs.target

[Service]
ExecStart=/bin/sh "{quoted}"
Restart=always
RestartSec=2
# Only supervisord is told to stop, so that the engine can drain.
KillMode=mixed
TimeoutStopSec={stop_seconds + 10}
# One rank that runs out of memory is supervisord's to restart.
OOMPolicy=continue
LimitNOFILE=524288
LimitMEMLOCK=infinity
TasksMax=infinity

[Install]
WantedBy={"default.target" if os.geteuid() else "multi-user.target"}
"""


def locked_memory_limit() -> int | None:
    """Of a unit, in bytes. A user's unit cannot go over the limit of that user's manager."""
    if not os.geteuid():
        return None
    shown = run(["systemctl", "show", "--property=LimitMEMLOCK", "--value", f"user@{os.geteuid()}.service"])
    return int(shown) if shown.strip().isdigit() else None


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def _lingers() -> bool:
    """Without lingering, a user's services end with that user's last session."""
    with contextlib.suppress(Failure):
        # Where an administrator has switched it on, the user may not be allowed to.
        if os.geteuid() and not Path("/var/lib/systemd/linger", getpass.getuser()).exists():
            run(["loginctl", "--no-ask-password", "enable-linger"])
        return True
    return False


def _unit_file(name: str) -> Path:
    folder = Path.home() / ".config/systemd/user" if os.geteuid() else Path("/etc/systemd/system")
    return folder / f"inferstack-{re.sub(r'[^A-Za-z0-9.-]+', '-', name)}-{short_digest(name)[:6]}.service"


def _systemctl(*arguments: str) -> None:
    scope = ["--user"] if os.geteuid() else []
    run(["systemctl", *scope, *arguments], env={"XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"})


def _set_cron_line(name: str, line: str | None) -> None:
    tag = f" # inferstack {name}"
    with locked(Path.home() / ".cache" / "inferstack" / ".crontab.lock"):
        listed = subprocess.run(["crontab", "-l"], capture_output=True, text=True)
        if listed.returncode and "no crontab" not in listed.stderr:
            if line:
                say(f"crontab cannot be read, so after a reboot {name} needs another `up`")
            return  # writing now would lose the user's own entries
        before = listed.stdout.splitlines()
        after = [kept for kept in before if not kept.endswith(tag)] + ([line + tag] if line else [])
        if after != before:
            subprocess.run(
                ["crontab", "-"], input="".join(f"{row}\n" for row in after), text=True, check=True
            )
