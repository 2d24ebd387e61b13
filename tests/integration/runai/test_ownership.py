"""Two states of one project and stack, in one Run:ai project."""

import re

from tests.testbed.project import Project, example_settings
from tests.testbed.runai.server import FakeRunai
from tests.testbed.runai.tenant import CLIENT_SECRET


def test_a_second_clone_is_refused_until_it_takes_over(contract, tmp_path):
    with FakeRunai(contract) as fake:
        config, env = example_settings("runai"), {"RUNAI_CLIENT_SECRET": CLIENT_SECRET, "HF_TOKEN": "hf_fake"}
        config["targets"]["tenant"] |= fake.target()
        first, second = (Project(tmp_path / name, config, env=env) for name in ("first", "second"))
        first.up(policy=False)
        fake.take_writes()

        said = second.failed_up(policy=False)
        second.destroy()
        assert "belongs to another state" in said and fake.take_writes() == []

        second.env["INFERSTACK_TAKE_OVER"] = re.search(r"INFERSTACK_TAKE_OVER=(\w+)", said)[1]
        second.up(policy=False)
        assert not [write for write in fake.take_writes() if write.endswith(" llama")]
