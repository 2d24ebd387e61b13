"""A stack on this machine whose engine is the stand-in, in a clone of its own."""

import json
from contextlib import contextmanager

from tests.testbed.clone import Clone
from tests.testbed.local import SMOL_CONFIG, fake_environment


@contextmanager
def stand_in_clone(folder, services=None):
    """Clones that are given the same `services` folder are those of one user."""
    (folder / "model").mkdir(parents=True)
    (folder / "model" / "config.json").write_text(json.dumps(SMOL_CONFIG))
    clone = Clone(folder, "dev", later=["next", "broken"])
    clone.services = services or clone.services
    clone.env["INFERSTACK_HOME"] = str(clone.services)
    clone.target["python"] = {"environment": fake_environment(folder)}
    clone.deployments["smol"] = {"model": str(folder / "model"), "drainSeconds": 5}
    try:
        yield clone
    finally:
        clone.reboot()
