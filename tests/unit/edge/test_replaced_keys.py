import pytest

from inferstack.edge.watch import GivenCertificateWatch
from inferstack.errors import Failure
from inferstack.resources import secret

GIVEN = {"prefix": "sk-", "rotation": "", "given": "a-digest", "source": "inferstack:apiKey"}


@pytest.fixture(autouse=True)
def whole_tracebacks(monkeypatch):
    monkeypatch.setattr("sys.tracebacklimit", 1000, raising=False)


def test_a_colleague_who_lacks_the_secret_does_not_replace_the_key(monkeypatch, tmp_path):
    provider = secret._Provider()
    made = provider.create(GIVEN).outs
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Failure, match="that secret is not set here"):
        provider.update("", made, {**GIVEN, "given": ""})
    assert provider.update("", made, {**GIVEN, "given": "", "rotation": "1"}).outs["value"] != made["value"]


def test_the_generated_key_may_be_adopted_as_ones_own():
    provider = secret._Provider()
    made = provider.create({**GIVEN, "given": ""}).outs
    assert provider.update("", made, {**GIVEN, "given": secret._digest(made["value"])}).outs["retired"] == []


def test_the_key_that_an_older_state_kept_behind_a_given_one_is_dropped():
    old = {"prefix": "sk-", "rotation": "", "value": "sk-replaced-long-ago"}
    assert secret._Provider().diff("", old, GIVEN).changes
    assert secret._Provider().update("", old, GIVEN).outs["value"] != old["value"]


def test_a_colleague_who_lacks_the_certificate_does_not_drop_it(monkeypatch, tmp_path):
    given, lacking = {"given": True, "rotation": ""}, {"given": False, "rotation": ""}
    earlier = {**given, **GivenCertificateWatch(given).wait()}
    assert GivenCertificateWatch({**lacking, "earlier": earlier}).wait() == {}
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Failure, match="is not set here"):
        GivenCertificateWatch({**lacking, "earlier": earlier}).wait()
    assert GivenCertificateWatch({**lacking, "rotation": "1", "earlier": earlier}).wait() == {}
