"""A model from a real S3 server, on this machine: planned, locked, fetched and served."""

import json

import pytest

from tests.integration.local.stacks import stand_in_clone
from tests.testbed.local import complete
from tests.testbed.store import KEY_ID, SECRET, s3_store

pytestmark = pytest.mark.thorough


def test_it_is_pinned_like_a_hub_model(tmp_path):
    with s3_store(tmp_path / "store") as store, stand_in_clone(tmp_path) as clone:
        folder, smol = tmp_path / "model", clone.deployments["smol"]
        (folder / "model.safetensors").write_bytes(bytes(2**24))
        smol |= {"model": store.put(folder, "smol"), "env": {"AWS_ENDPOINT_URL": store.url}}
        clone.target["modelDirectory"] = str(tmp_path / "cache")
        clone.save()
        assert "no credentials for the store" in clone.inferstack("plan", check=False).stderr
        clone.env |= {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        clone.inferstack("lock")
        clone.env |= {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
        assert json.loads(clone.inferstack("plan", "--json").stdout)["deployments"]["smol"]["memory"]
        clone.pulumi("config", "set", "--secret", "inferstack:s3Credentials", stdin=f"{KEY_ID}:{SECRET}")

        (folder / "model.safetensors").write_bytes(b"1" * 2**24)
        store.put(folder, "smol")
        assert "no longer those that were planned" in clone.failed_up()
        clone.inferstack("lock", "--update")
        assert SECRET not in clone.up().text
        served = complete(clone.outputs(), "smol").json()["fake"]
    assert (tmp_path / served["argv"][1] / "model.safetensors").read_bytes() == b"1" * 2**24
    assert SECRET not in str(served)
