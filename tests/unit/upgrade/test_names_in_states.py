"""`refresh` and `destroy` run no program. They load whatever the state names, so that must still exist."""

import base64
import json
import re

import dill
import pytest

from inferstack.resources.dynamic import resolve
from tests.integration.upgrade.examples import EXAMPLES, STATES, recorded


@pytest.mark.parametrize("stack", EXAMPLES)
def test_every_watch_and_provider_of_a_recorded_state_loads(stack):
    names = set(re.findall(r'"(inferstack\.[\w.]+:\w+)"', (STATES / f"{stack}.json").read_text()))
    assert names and all(callable(resolve(name)) for name in names)
    stored = [
        each["inputs"]["__provider"] for each in recorded(stack)["resources"] if ":dynamic" in each["type"]
    ]
    pickles = [it if isinstance(it, str) else json.loads(it["plaintext"]) for it in stored]
    assert pickles and all(dill.loads(base64.b64decode(each)).create for each in pickles)
