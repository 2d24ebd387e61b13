import time

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.runai import api
from inferstack.runai.project import _open, open_project
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack
from tests.testbed.needs import ROOT
from tests.testbed.runai.server import FakeRunai
from tests.testbed.runai.tenant import CLIENT_ID, CLIENT_SECRET, PROJECT

LLAMA = "meta-llama/Llama-3.1-405B-Instruct"


def planned(target=None, **deployment):
    pool = {"kind": "runai", "gpu": "H100-80GB", "gpusPerNode": 8, **(target or {})}
    stack = {"targets": {"prod": pool}, "deployments": {"llama": {"model": LLAMA, **deployment}}}
    return plan_stack(parse(Stack, stack), ROOT)


def tenant_of(fake, **settings):
    return {"url": fake.url, "clientId": CLIENT_ID, "project": PROJECT, "cluster": "", **settings}


class Clock:
    """Sleeping takes no time, but counts."""

    now = 0.0
    time = staticmethod(time.time)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(api, "time", clock)
    monkeypatch.setattr("urllib3.util.retry.time", clock)
    return clock


@pytest.fixture
def fake(clock, monkeypatch):
    monkeypatch.setattr(api, "_LONGEST_PAUSE_SECONDS", 100)
    # A port can come round again, and a project is remembered by its address.
    monkeypatch.setattr("inferstack.runai.project._open", _open.__wrapped__)
    with FakeRunai() as fake:
        yield fake


@pytest.fixture
def project(fake):
    return open_project(tenant_of(fake), [CLIENT_SECRET])
