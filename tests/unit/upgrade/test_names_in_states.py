"""`refresh` and `destroy` run no program. They load whatever the state names, so that must still exist."""

import re

import pytest

from inferstack.resources.dynamic import resolve
from tests.integration.upgrade.examples import EXAMPLES, STATES


@pytest.mark.parametrize("stack", EXAMPLES)
def test_every_watch_and_provider_of_a_recorded_state_loads(stack):
    names = set(re.findall(r'"(inferstack\.[\w.]+:\w+)"', (STATES / f"{stack}.json").read_text()))
    assert names and all(callable(resolve(name)) for name in names)
