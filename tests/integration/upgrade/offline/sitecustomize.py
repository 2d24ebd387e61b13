"""On PYTHONPATH, this cuts Pulumi's Python plugins off from hosts, clusters and tenants that are not there.

Each provider is still loaded from the pickle in the state, so one that has moved is noticed.
"""

import contextlib
import os
import sys
from types import SimpleNamespace

_PURE = ("inferstack.resources.owner", "inferstack.resources.secret", "inferstack.resources.certificate")
_SEEN = {"marks": {}, "found": {"urls": "https://llama.example.com"}}


def _idle_watch(_props, **_more):
    return SimpleNamespace(probe=lambda: None, wait=dict)


def _cut_off_dynamic_providers():
    import dill
    from pulumi import dynamic

    from inferstack import pki

    pki.issue = lambda *_: pki.KeyPair("no certificate\n", "no key\n")
    load = dill.loads

    def loads(pickled):
        provider = load(pickled)
        if type(provider).__module__ == "inferstack.resources.watcher":
            provider._watch = _idle_watch
        elif type(provider).__module__ not in _PURE:
            # With no verdict from the provider, the engine compares the inputs itself.
            provider.diff = lambda *_: dynamic.DiffResult()
        provider.check = lambda _, news: dynamic.CheckResult(news, [])
        if type(provider).__module__ not in _PURE and "RUNAI_CLIENT_SECRET" not in os.environ:
            provider.create = lambda props: dynamic.CreateResult("id", {**props, **_SEEN})
        return provider

    dill.loads = loads


if "pulumi.dynamic" in sys.orig_argv:
    _cut_off_dynamic_providers()
elif any(word.endswith("command_provider") for word in sys.orig_argv):
    from inferstack import ssh

    ssh.connected, ssh.execute = contextlib.nullcontext, lambda *_: (0, "", "")
