import pytest

from tests.integration.cluster.conftest import cluster  # noqa: F401
from tests.testbed.releases import A_COMMENT_IN_THE_RANK_SCRIPT, NEW_DEFAULTS, later_release, released


@pytest.fixture(scope="session")
def release():
    return released()


@pytest.fixture(scope="session")
def later(tmp_path_factory):
    """A release after today's, with other defaults and another rank script."""
    return later_release(tmp_path_factory.mktemp("later"), (*NEW_DEFAULTS, *A_COMMENT_IN_THE_RANK_SCRIPT))
