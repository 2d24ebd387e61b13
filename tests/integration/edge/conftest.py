import contextlib
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.edge.replica import Replica
from tests.integration.edge.running import RunningHaproxy


def _assert_no_alert(edge):
    alerts = [line for line in edge.log_file.read_text().splitlines() if line.startswith("[ALERT]")]
    # 2.6.12 can crash as it frees its memory, after its last stream. An earlier crash fails the test itself.
    expected = "has no server available|exited with code|exit-on-failure"
    expected += "|'hold': (aborting|yield)"  # how HAProxy says that a held client has left
    assert [line for line in alerts if not re.search(expected, line)] == []


class Bench:
    """Starts replicas, edges and background calls, and ends them all."""

    def __init__(self, folder, stack):
        self._folders = (folder / str(number) for number in itertools.count())
        self._stack = stack
        self.in_background = stack.enter_context(ThreadPoolExecutor(64)).submit

    def replica(self, name, **options):
        replica = Replica(name, **options)
        self._stack.callback(replica.kill)
        return replica

    def replicas(self, names):
        return [self.replica(name) for name in names]

    def edge(self, backends, settings=None, **options):
        edge = RunningHaproxy(next(self._folders), backends, settings, **options)
        self._stack.callback(_assert_no_alert, edge)
        self._stack.callback(edge.stop)
        return edge


@pytest.fixture
def bench(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Bench(tmp_path, stack)


@pytest.fixture(scope="module")
def shared_bench(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Bench(tmp_path_factory.mktemp("edge"), stack)
