"""`command:remote:Command`, for the inputs that inferstack gives it. It keeps the maker's traps too."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime._grpc_settings import _GRPC_CHANNEL_OPTIONS
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc
from pulumi.runtime.rpc import UNKNOWN, _special_secret_sig, _special_sig_key

from inferstack import ssh
from inferstack.errors import Failure
from inferstack.toolchain.fallback.serving import serve_until_engine_ends

_TYPE = "command:remote:Command"
_INPUTS = {"connection", "create", "update", "delete", "stdin", "triggers", "addPreviousOutputInEnv"}
_DEFAULTS = {"user": "root", "port": 22, "dialErrorLimit": 10, "perDialTimeout": 15}
_CONNECTION = {"host", "privateKey", "hostKey", "proxy", *_DEFAULTS}


def _is_secret(value: Any) -> bool:
    return isinstance(value, dict) and value.get(_special_sig_key) == _special_secret_sig


def _secret(value: Any) -> dict[str, Any]:
    return {_special_sig_key: _special_secret_sig, "value": value}


def _plain(value: Any) -> Any:
    if _is_secret(value):
        return _plain(value["value"])
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _read(struct: Any) -> dict[str, Any]:
    return {
        key: value for key, value in json_format.MessageToDict(struct).items() if not key.startswith("__")
    }


def _struct(values: Mapping[str, Any]) -> Any:
    return json_format.ParseDict(values, struct_pb2.Struct())


def _with_defaults(connection: Any) -> Any:
    if connection == UNKNOWN:
        return connection
    proxy = {"proxy": _with_defaults(connection["proxy"])} if "proxy" in connection else {}
    # The maker's provider marks the key on its own too, and would see a change without that.
    key = {"privateKey": _secret(connection["privateKey"])} if "privateKey" in connection else {}
    return {**_DEFAULTS, **connection, **proxy, **key}


def _run(inputs: Mapping[str, Any], command: str | None) -> dict[str, str]:
    if command is None:
        return {"stdout": "", "stderr": ""}
    connection = inputs["connection"]
    for attempt in range(int(connection["dialErrorLimit"]) + 1):
        try:
            with ssh.connected(connection) as transport:
                status, output, errors = ssh.execute(transport, command, inputs.get("stdin", ""))
            break
        except ssh.Unreachable as error:
            if attempt == connection["dialErrorLimit"]:
                raise Failure(f"after {attempt} failed attempts: {error}") from None
            time.sleep(min(0.1 * 1.5**attempt, 5))
    if status:
        raise Failure(f"Process exited with status {status}: running {command!r}:\n{output}{errors}")
    return {"stdout": output.removesuffix("\n"), "stderr": errors.removesuffix("\n")}


def _reporting(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    def serve(self: Any, request: Any, context: Any) -> Any:
        try:
            return method(self, request)
        except Failure as error:
            return context.abort(grpc.StatusCode.UNKNOWN, str(error))

    return serve


class CommandProvider(provider_pb2_grpc.ResourceProviderServicer):
    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo(version=metadata.version("pulumi-command"))

    def Configure(self, request: Any, context: Any) -> Any:
        return provider_pb2.ConfigureResponse(acceptSecrets=True, supportsPreview=False)

    def Cancel(self, request: Any, context: Any) -> Any:
        return empty_pb2.Empty()

    @_reporting
    def Check(self, request: Any) -> Any:
        inputs = _read(request.news)
        connection = _with_defaults(_plain(inputs.get("connection", {})))
        servers = [] if connection == UNKNOWN else [connection, connection.get("proxy", {})]
        missing = [
            *(inputs.keys() - _INPUTS),
            *(key for each in servers for key in each.keys() - _CONNECTION),
        ]
        if _plain(inputs.get("addPreviousOutputInEnv", True)):
            missing.append("addPreviousOutputInEnv: true")
        if request.urn.split("::")[2].rpartition("$")[2] != _TYPE:
            missing = [f"anything but {_TYPE}"]
        if missing:
            raise Failure(f"The fallback command provider does not implement {', '.join(sorted(missing))}.")
        inputs["connection"] = _secret(connection)
        return provider_pb2.CheckResponse(inputs=_struct(inputs))

    @_reporting
    def Diff(self, request: Any) -> Any:
        olds, news = _plain(_read(request.olds)), _plain(_read(request.news))
        changed = sorted(key for key in _INPUTS if olds.get(key) != news.get(key))
        return provider_pb2.DiffResponse(
            changes=provider_pb2.DiffResponse.DIFF_SOME if changed else provider_pb2.DiffResponse.DIFF_NONE,
            diffs=changed,
            replaces=["triggers"] if "triggers" in changed else [],
        )

    @_reporting
    def Create(self, request: Any) -> Any:
        inputs = _read(request.properties)
        said = _run(_plain(inputs), _plain(inputs.get("create")))
        return provider_pb2.CreateResponse(id=secrets.token_hex(8), properties=_struct({**inputs, **said}))

    @_reporting
    def Update(self, request: Any) -> Any:
        inputs = _read(request.news)
        said = _run(_plain(inputs), _plain(inputs.get("update", inputs.get("create"))))
        return provider_pb2.UpdateResponse(properties=_struct({**inputs, **said}))

    @_reporting
    def Delete(self, request: Any) -> Any:
        state = _plain(_read(request.properties))
        _run(state, state.get("delete"))
        return empty_pb2.Empty()

    @_reporting
    def Read(self, request: Any) -> Any:
        return provider_pb2.ReadResponse(id=request.id, properties=request.properties, inputs=request.inputs)


def main() -> None:
    server = grpc.server(ThreadPoolExecutor(max_workers=64), options=_GRPC_CHANNEL_OPTIONS)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(CommandProvider(), server)
    serve_until_engine_ends(server)


if __name__ == "__main__":
    main()
