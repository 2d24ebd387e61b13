import json

import pytest

from inferstack.engines.vllm import vllm_launch
from tests.testbed.local import SMOL_CONFIG
from tests.unit.kubernetes.stacks import SMALL, planned, refusal

GEMMA = {"model": "google/gemma-3-27b-it"}
FLAG = "--allowed-media-domains"


def launch(**settings):
    return vllm_launch(planned(llama=settings).deployments["llama"], "/weights")


@pytest.mark.parametrize(
    ("settings", "domain"),
    [
        (GEMMA, "media.invalid"),
        ({"model": "pvc://claim/unknown", "tensorParallelSize": 1}, "media.invalid"),
        ({**GEMMA, "mediaDomains": "CDN.example.com"}, "cdn.example.com"),
    ],
)
def test_a_model_that_may_take_media_fetches_only_from_the_named_hosts(settings, domain):
    started = launch(**settings)
    assert started.argv[started.argv.index(FLAG) + 1 :] == (domain,)
    assert started.env["VLLM_MEDIA_URL_ALLOW_REDIRECTS"] == "0"


@pytest.mark.parametrize(
    ("more", "limited"), [({"ssm_state": 1}, False), ({"audio_config": {}}, True), ({"visual": {}}, True)]
)
def test_the_config_decides_where_there_is_one(tmp_path, more, limited):
    (tmp_path / "config.json").write_text(json.dumps(SMOL_CONFIG | more))
    assert (
        FLAG in launch(model="org/model", modelConfig=str(tmp_path), tensorParallelSize=1).argv
    ) == limited


@pytest.mark.parametrize("settings", [SMALL, {**GEMMA, "mediaDomains": "*"}])
def test_a_text_model_and_a_star_change_nothing(settings):
    started = launch(**settings)
    assert "media" not in str([started.argv, started.env]).lower()


def test_a_vllm_without_the_flag_has_no_way_out_and_takes_no_list():
    old = {**GEMMA, "engineVersion": "0.10.2"}
    assert FLAG not in launch(**old).argv and launch(**old).env["https_proxy"].endswith(".invalid")
    assert "cannot be enforced" in refusal(llama={**old, "mediaDomains": "cdn.example.com"})


@pytest.mark.parametrize("domain", ["https://a.com", "*.a.com", "a.com:80", "--flag"])
def test_what_vllm_would_never_match_is_refused(domain):
    assert "is not a host name" in refusal(llama={**GEMMA, "mediaDomains": domain})
