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
    def __init__(self, echo):
        self.resources, self._echo = [], echo

    def new_resource(self, args):
        self.resources.append(args)
        outputs = {} if self._echo else {**_OUTPUTS, "value": f"generated-{args.name}"}
        return args.name, {**args.inputs, **outputs}

    def call(self, args):
        raise AssertionError(args.token)


def registered(program, stack="live", echo=False):
    """The resources that `program` makes, each with its `typ`, `name` and `inputs`."""
    recorder = _Recorder(echo)
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    pulumi.runtime.set_mocks(recorder, stack=stack)
    try:
        pulumi.runtime.test(lambda: program() and None)()
    finally:
        loop.close()
        asyncio.set_event_loop(asyncio.new_event_loop())
    return recorder.resources
