"""Looks for any sign of an accelerator in an object whose kind says nothing about where it would be."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from inferstack.policy.devices import Devices
from inferstack.policy.resource import UNKNOWN, dig, maps_within, text
from inferstack.spec.gpus import find_gpu

_WORD = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+")
_ACCELERATOR = re.compile(r"([pv]?gpu|tpu|npu|hpu|accelerator|gaudi|neuron)s?|gpu(mem|cores?|count|type)")
_CHOOSES_HARDWARE = re.compile(r"profile|flavou?r|preset|shape|sku|instance|machine|vm|hardware|device|gres")
_GPU_MACHINE = re.compile(
    r"Standard_N[CDGV].*|(ml\.)?(p|g|gr|inf|trn|dl)\d[a-z\d-]*\.\w+|(a[234]x?|g[24]|ct\d\w*)-[a-z]+-\d+\w*"
)
# In a file, a command line or a chart's values that are given as text.
_ASKS_IN_TEXT = re.compile(
    r"""(gpus?(-?count)?|/tpu|/gaudi|/neuron\w{0,6}|/mig-[\w.]{1,20})"""
    r"""["']?(\s{0,3}[:=]\s{0,3}| )["']?(0\.)?[1-9]"""
    r"|~1\w?gpu|gres[= ]gpu",
    re.IGNORECASE,
)
_CHART_OF_A_MODEL_SERVER = re.compile(r"vllm|sglang|triton|\b(nim|tgi)\b|text-generation|modelservice")
# They manage or watch GPUs, and so name them everywhere.
_CHART_ABOUT_GPUS = re.compile(
    r"gpu-operator|device-plugin|dra-driver|dcgm|prometheus|grafana|kueue|karpenter"
)
_NAMES_A_CHART = re.compile(r"(.*\.)?(chart|chartRef\.name|sources?\.path)")
_LONGEST_DOCUMENT = 2**20
_DEFINED_ELSEWHERE = ("resourceClaims", "resourceClaimTemplates", "baseRefs", "runtimeRef")
_WOULD_HOLD_A_REQUEST = re.compile(
    r"spec|values|limits|requests|resources.*|.*(Spec|Specs|[tT]emplate|[cC]ontainers)"
)
# These say where a pod may go, or describe it. They ask for nothing.
_ASK_FOR_NOTHING = re.compile(
    r"tolerations|taints|.*([aA]ffinity|[sS]elector|[lL]abels)|status|resourceNames"
)
_RUNAI_SHARES = ("gpu-fraction", "gpu-memory")
_ALIAS = re.compile(r"[\s,\[]\*\w")
_OFF = ("", "0", "false", "no", "off", "none", "cpu", "disabled")


def sign_of_gpus(inputs: Mapping[str, Any], devices: Devices) -> str | None:
    """The path of the first."""
    if _CHART_ABOUT_GPUS.search(text(inputs, "chart")):
        return "values" if requests_gpus(inputs, devices) else None
    return next(_signs(inputs, (), devices), None)


def requests_gpus(value: Any, devices: Devices) -> bool:
    """Whether any `limits` or `requests`, at any depth, ask for one."""
    sections = (found.get(key) for found in maps_within(value) for key in ("limits", "requests"))
    return any(
        devices.kind(name) != "other" and _is_on(amount)
        for section in sections
        if isinstance(section, Mapping)
        for name, amount in section.items()
    )


def _signs(value: Any, path: tuple[str, ...], devices: Devices) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _signs(item, path, devices)
    elif isinstance(value, Mapping):
        if "value" in value and (name := text(value, "name")):  # a parameter or a variable
            value = {name.replace("\\", ""): value["value"]}
        if path[-1:] == ("annotations",):
            value = {key: value[key] for key in _RUNAI_SHARES if key in value}
        for key, item in value.items():
            if _ASK_FOR_NOTHING.fullmatch(key) or not _is_on(item):
                continue
            if "/" not in key and _names_an_accelerator(key) and not _holds_anything(item):
                continue
            if _key_asks(key, path, devices):
                yield ".".join((*path, key))
            yield from _signs(item, (*path, key), devices)
    elif isinstance(value, str) and _NAMES_A_CHART.fullmatch(".".join(path)):
        yield from [".".join(path)] * bool(_CHART_OF_A_MODEL_SERVER.search(value))
    elif document := _document_in(value):
        yield from _signs(document, path, devices)
    elif path and _value_asks(path[-1], value, devices):
        yield ".".join(path)


def _document_in(value: Any) -> Any:
    """A chart's values are often YAML in a string. Aliases could make it huge, so it may have none."""
    if (
        isinstance(value, str)
        and "\n" in value
        and len(value) < _LONGEST_DOCUMENT
        and not _ALIAS.search(value)
    ):
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            document = yaml.load(value, yaml.BaseLoader)
            return document if isinstance(document, dict | list) else None
    return None


def _key_asks(key: str, path: tuple[str, ...], devices: Devices) -> bool:
    if "/" in key:
        kind = devices.kind(key)
        in_resources = bool(path) and bool(re.search(r"limit|request|resource", path[-1], re.IGNORECASE))
        return kind in ("gpu", "part") or (kind == "unknown" and in_resources)
    return key in _DEFINED_ELSEWHERE or _names_an_accelerator(key)


def _value_asks(key: str, value: Any, devices: Devices) -> bool:
    if value is UNKNOWN:
        return bool(_WOULD_HOLD_A_REQUEST.fullmatch(key))
    if not isinstance(value, str):
        return False
    if any(map(_CHOOSES_HARDWARE.fullmatch, _words(key))) and key != "instanceName" and len(value) < 100:
        cards = (word for word in re.findall(r"[A-Za-z]+\d+[A-Za-z]?", value) if find_gpu(word))
        if _names_an_accelerator(value) or _GPU_MACHINE.fullmatch(value) or any(cards):
            return True
    is_a_resource = re.fullmatch(r"[\w-]+(\.[\w-]+)+/[\w.-]+", value) and key not in ("image", "repository")
    return bool(is_a_resource and devices.kind(value) == "gpu") or bool(_ASKS_IN_TEXT.search(value))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _names_an_accelerator(name: str) -> bool:
    return any(map(_ACCELERATOR.fullmatch, _words(name)))


def _is_on(value: Any) -> bool:
    if isinstance(value, Mapping):
        return bool(value) and dig(value, "enabled") not in (False, "false")
    return bool(value) and str(value).lower() not in _OFF


def _holds_anything(value: Any) -> bool:
    """`{vendor: nvidia, count: 0}` does not."""
    if not isinstance(value, Mapping):
        return _is_on(value) and "://" not in str(value)
    counts = [value[key] for key in ("count", "number", "quantity") if key in value]
    return _is_on(value) and any(map(_holds_anything, counts or value.values()))
