"""Ports on this machine. Tiers run at once, and a stack may bind its ports minutes after it chose them."""

import fcntl
import os
import random
import socket
import tempfile
from functools import cache

from inferstack.hosts.agent.service import port_problem
from inferstack.hosts.placement import _BLOCK_SIZE, _block

# All below those that the kernel hands out. A stack's ranks lie up to 12,000 above its base.
_OUTSIDE_STACKS, _BASES = range(10_100, 19_900), range(20_008, 20_700, _BLOCK_SIZE)
_MOST_RANKS = 2
# A process's locks do not exclude one another.
_ours = set()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_ports(count=1):
    """The first of `count` ports in a row, which no test is given again while this process lives."""
    return _reserve(_OUTSIDE_STACKS[:-count], range(count))


def own_ports(stack, deployments):
    """Settings for a target and for the edge that keep these deployments off every other test's ports."""
    blocks = [_block(f"{stack}/{name}/{slot}", {}) for name in deployments for slot in range(_MOST_RANKS)]
    offsets = [block * _BLOCK_SIZE + offset for block in blocks for offset in range(_BLOCK_SIZE)]
    return {"basePort": _reserve(_BASES, offsets)}, {"port": free_ports(2)}


def _reserve(bases, offsets):
    for base in random.SystemRandom().sample(bases, len(bases)):
        wanted = {base + offset for offset in offsets}
        if wanted & _ours:
            continue
        locked = set(filter(_lock, wanted))
        if locked == wanted and not any(port_problem("127.0.0.1", port) for port in wanted):
            _ours.update(wanted)
            return base
        for port in locked:
            fcntl.lockf(_ledger(), fcntl.LOCK_UN, 1, port)
    raise AssertionError(f"no ports are left in {bases}")


def _lock(port):
    try:
        fcntl.lockf(_ledger(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
    except (BlockingIOError, PermissionError):
        return False
    return True


@cache
def _ledger():
    """A port is reserved by a lock on the byte of its number, which ends with the process."""
    return os.open(
        f"{tempfile.gettempdir()}/inferstack-test-ports-{os.getuid()}", os.O_RDWR | os.O_CREAT, 0o600
    )
