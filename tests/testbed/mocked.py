"""Runs a Pulumi program under the SDK's mocks."""

import asyncio

import pulumi

_OUTPUTS = {
    "marks": {},
    "found": {"urls": "", "url": "", "host": "lb"},
    "certificate": "certificate",
    "private_key": "key",
    "expires": "2999-01-01",
}


class _Recorder(pulumi.runtime.Mocks):
    def __init__(self):
        self.resources = []

    def new_resource(self, args):
        self.resources.append(args)
        return args.name, {**args.inputs, **_OUTPUTS, "value": f"generated-{args.name}"}

    def call(self, args):
        raise AssertionError(args.token)


def registered(program, stack="live"):
    """The resources that `program` makes, each with its `typ`, `name` and `inputs`."""
    recorder = _Recorder()
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    pulumi.runtime.set_mocks(recorder, stack=stack)
    try:
        pulumi.runtime.test(lambda: program() and None)()
    finally:
        loop.close()
    return recorder.resources
