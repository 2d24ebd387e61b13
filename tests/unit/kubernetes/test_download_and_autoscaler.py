from types import SimpleNamespace

import pytest

from inferstack.kubernetes.lws.autoscaler import autoscaler_fault
from tests.unit.kubernetes.stacks import container, one, rendered


def test_the_download_takes_overrides():
    limited = {"name": "download", "resources": {"limits": {"memory": "4Gi"}}}
    job = one(rendered({"cache": {"podOverrides": {"spec": {"containers": [limited]}}}}), "Job")
    resources = container(job["spec"]["template"])["resources"]
    assert (resources["limits"], resources["requests"]["memory"]) == ({"memory": "4Gi"}, "1Gi")


@pytest.mark.parametrize(
    ("ready", "active", "fault"),
    [
        ("True", "True", None),
        ("False", "True", "no such trigger"),
        (None, "True", "no status"),
        ("True", "False", "no figure"),
    ],
)
def test_an_autoscaler_works_only_once_it_has_had_a_figure(ready, active, fault):
    conditions = {
        "ScaledObject": [{"type": "Ready", "status": ready, "message": "no such trigger"}] * bool(ready),
        "HorizontalPodAutoscaler": [{"type": "ScalingActive", "status": active}],
    }
    api = SimpleNamespace(get=lambda _, kind, name: {"status": {"conditions": conditions[kind]}})
    found = autoscaler_fault(api, "chat")
    assert fault in found if fault else found is None
