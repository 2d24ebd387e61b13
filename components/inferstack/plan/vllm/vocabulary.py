"""Flags, values and variables that a release of vLLM does not have, or that a library cannot parse."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from inferstack.plan.flags import Flag, json_of, read_flags
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.tables import VllmRelease, table
from inferstack.spec.deployment import Deployment
from inferstack.spec.scalars import version_key

_LONGEST_SHOWN = 60
_MOST_LISTED = 12
_NUMBERS = {
    "int": r"[-+]?\d[\d_]*|\d+(\.\d+)?[kmgtKMGT]|None|",
    "float": r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|None|",
}
_KIND_WORDS = {"int": "a whole number", "float": "a number", "json": "JSON"}
_PLUGINS = {"--tool-call-parser": "--tool-parser-plugin", "--reasoning-parser": "--reasoning-parser-plugin"}
# What took the place of a flag that is gone.
_SUCCESSORS = {
    "--disable-log-requests": "Remove it: requests are logged only with --enable-log-requests.",
    "--swap-space": "Remove it: nothing is swapped any more.",
    "--task": "Use --runner and --convert.",
    "--guided-decoding-backend": "Use --structured-outputs-config.backend.",
    "--cuda-graph-sizes": "Use --cudagraph-capture-sizes.",
    "--override-pooler-config": "Use --pooler-config.",
    "--enable-reasoning": "Remove it, and set reasoningParser.",
    **dict.fromkeys(("--rope-scaling", "--rope-theta"), "Give it in --hf-overrides, under rope_parameters."),
    **dict.fromkeys(("--speculative-model", "--num-speculative-tokens"), "Set speculative instead."),
}
_ALLOCATOR_OPTION = (
    r"\s*(expandable_segments\s*:\s*(True|False)|(?!expandable_segments)\w+\s*:\s*(\[[^]]*\]|[\w.]+))\s*"
)
# Variables that another library, or Python, reads as vLLM starts: the form of each, and that form in words.
_LIBRARY_VARIABLES = {
    r"PYTORCH_(CUDA_|HIP_)?ALLOC_CONF": (
        rf"|{_ALLOCATOR_OPTION}(,{_ALLOCATOR_OPTION})*,?",
        "options as expandable_segments:True, with a capital letter and commas between them",
    ),
    r"HF_HUB_(ETAG|DOWNLOAD)_TIMEOUT|RAY_CGRAPH_\w+_timeout": (r"\s*\d+\s*", "a whole number of seconds"),
    r"OMP_NUM_THREADS": (r"\s*[1-9]\d*(,\d+)*\s*", "a whole number above 0"),
    r"VLLM_LOGGING_LEVEL": (
        "(?i)debug|info|warn|warning|error|critical|fatal|notset",
        "a level such as INFO",
    ),
    r"TORCH_CPP_LOG_LEVEL": ("(?i)[0-3]|info|warning|error|fatal", "INFO, WARNING, ERROR or FATAL"),
    r"TORCH_DISTRIBUTED_DEBUG": ("(?i)off|info|detail", "OFF, INFO or DETAIL"),
    r"PYTHONHASHSEED": (r"random|\d{0,10}", "a whole number, or random"),
}


class Slip(NamedTuple):
    key: str
    message: str
    fix: str
    lacking: str = ""
    """The name that the release does not have, where that is what is wrong."""

    def is_sure(self, release: VllmRelease) -> bool:
        """vLLM's recipes use a few names of plugins, which the user may have put in place."""
        return release.is_sure and self.lacking not in table("onlyInRecipes").get(release.version, ())


def slips(spec: Deployment, release: VllmRelease) -> Iterator[Slip]:
    """What this release would stop at, as far as the tables know it."""
    flags = read_flags(spec.extra_args)
    for flag in flags:
        if not re.search(r"\s", spec.extra_args[flag.position].partition("=")[0]):  # refused as malformed
            yield from _flag_slips(flag, flags, release)
    for key, flag_name, name in (
        ("toolParser", "--tool-call-parser", spec.tool_parser),
        ("reasoningParser", "--reasoning-parser", spec.reasoning_parser),
    ):
        yield from _parser_slips(key, flag_name, name, flags, release) if name not in ("auto", "none") else ()
    if spec.kv_cache_dtype != "auto":
        yield from _choice_slips("kvCacheDtype", "--kv-cache-dtype", spec.kv_cache_dtype, release)
    if spec.quantization and not release.has("quantizations", spec.quantization):
        yield _lacks("quantization", "method ", spec.quantization, release, "quantizations")
    yield from _speculative_slips("speculative", spec.speculative, release)
    yield from _speculative_slips("extraArgs", json_of(flags, "--speculative-config"), release)
    for name, value in spec.env.items():
        yield from _variable_slips(name, value, release) if name.startswith("VLLM_") else ()


def unparsable_variables(spec: Deployment) -> Iterator[Slip]:
    """These hold for any release. A value is never shown: it may be a secret."""
    for name, value in spec.env.items():
        for names, (form, words) in _LIBRARY_VARIABLES.items():
            if re.fullmatch(names, name) and not re.fullmatch(form, value):
                yield Slip(f"env.{name}", "has a value that cannot be parsed.", f"Write {words}.")


def ignored_variables(spec: Deployment, release: VllmRelease) -> Iterator[Slip]:
    for name in spec.env:
        if (
            name.startswith("VLLM_")
            and not release.has("variables", name)
            and not release.is_before_the_tables
        ):
            message = f"vLLM {release.version} does not read it. {release.history('variables', name)}"
            yield Slip(f"env.{name}", message.strip(), _nearest(name, release.names("variables"), 0.85))


def _nearest(word: str, known: Sequence[str], likeness: float = 0.6) -> str:
    by_folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_folded, n=1, cutoff=likeness)
    if close:
        return f"Did you mean {by_folded[close[0]]}?"
    return f"Use one of {', '.join(known)}." if 0 < len(known) <= _MOST_LISTED else "Remove it."


def _lacks(key: str, what: str, name: str, release: VllmRelease, section: str, under: str = "") -> Slip:
    """For a name of a section, or an entry `under` one."""
    place = (under, name) if under else (name, "")
    known = [
        it for it in (release.entries(section, under) if under else release.names(section)) if " " not in it
    ]
    message = (
        f"vLLM {release.version} has no {what}{name[:_LONGEST_SHOWN]}. {release.history(section, *place)}"
    )
    later = release.came_in(section, *place)
    fix = f"Set engineVersion {later} or later, or remove it." if later else _nearest(name, known)
    return Slip(key, message.strip(), fix, name)


def _spellings(release: VllmRelease) -> dict[str, str]:
    """Each way to write a flag in full, and that flag."""
    flags = {name: name for name in release.names("flags")}
    negated = {f"--no-{name[2:]}": name for name in flags if release.has("flags", name, "switch")}
    known = flags | negated
    return known | {alias: known[release.entries("aliases", alias)[0]] for alias in release.names("aliases")}


def _flag_slips(flag: Flag, flags: list[Flag], release: VllmRelease) -> Iterator[Slip]:
    if flag.written == "-O":  # vLLM rewrites it before parsing
        return
    name: str | None = flag.written
    if not release.has("flags", flag.written):
        spellings = _spellings(release)
        meant = sorted(it for it in spellings if it.startswith(flag.written))
        name = spellings.get(flag.written) or (spellings[meant[0]] if len(meant) == 1 else None)
        if not name and meant and flag.written not in table("flags"):
            yield Slip(
                "extraArgs", f"{flag.written} is short for several flags.", _nearest(flag.written, meant)
            )
        elif not name:
            slip = _lacks("extraArgs", "", flag.written, release, "flags")
            usual = slip.fix if "engineVersion" in slip.fix else _nearest(flag.written, [*spellings], 0.75)
            yield slip._replace(fix=_SUCCESSORS.get(flag.written, usual))
    if name:
        yield from _value_slips(flag, name, flags, release)


def _value_slips(flag: Flag, name: str, flags: list[Flag], release: VllmRelease) -> Iterator[Slip]:
    (kind, *_) = release.entries("flags", name)
    if kind in ("switch", "bare"):
        if flag.words:
            off = f", or --no-{name[2:]} to turn it off" if kind == "switch" else ""
            yield Slip("extraArgs", f"{flag.written} takes no value.", f"Write {name} alone{off}.")
    elif kind == "list":
        return
    elif flag.words != 1:
        message = f"{flag.written} takes one value, and has {flag.words or 'none'}."
        yield Slip("extraArgs", message, "Give it one. A value with spaces is one item, in quotes.")
    elif not flag.field and not _PARSES.get(kind, bool)(flag.value or " "):
        example = 'Write it as {"key": "value"}, with double quotes.' if kind == "json" else "Give one."
        yield Slip("extraArgs", f"{name} needs {_KIND_WORDS[kind]}.", example)
    elif name in _PLUGINS and flag.value != "none":
        yield from _parser_slips("extraArgs", name, flag.value, flags, release)
    elif kind == "json" and name != "--speculative-config":
        yield from _field_slips("extraArgs", name, json_of([flag._replace(name=name)], name), release)
    elif not flag.field:
        yield from _choice_slips("extraArgs", name, flag.value, release)


def _is_json(text: str) -> bool:
    try:
        json.loads(re.sub(r"(?<=\d)[kmgtKMGT]\b", "", text))  # vLLM expands 32k first
    except (ValueError, RecursionError):
        return text.strip() in ("", "None")
    return True


_PARSES: dict[str, Callable[[str], object]] = {
    "int": lambda text: re.fullmatch(_NUMBERS["int"], text.strip()),
    "float": lambda text: re.fullmatch(_NUMBERS["float"], text.strip()),
    "json": _is_json,
}


def _choice_slips(key: str, name: str, value: str, release: VllmRelease) -> Iterator[Slip]:
    def folded(text: str) -> str:
        is_lenient = name[0] != "-" or name.endswith("-backend")
        return text.lower().replace("-", "_") if is_lenient else text

    usual = release.entries("usualChoices", name)
    if folded(value.lower()) not in usual and difflib.get_close_matches(value.lower(), usual, cutoff=0.9):
        yield _lacks(key, f"{name} ", value, release, "usualChoices", name)
    choices = release.entries("choices", name)
    if choices and value != "None" and folded(value) not in map(folded, choices):
        yield _lacks(key, f"{name} " if name[0] == "-" else "such value as ", value, release, "choices", name)


def _parser_slips(key: str, flag: str, name: str, flags: list[Flag], release: VllmRelease) -> Iterator[Slip]:
    if not release.has("parsers", flag, name) and all(it.name != _PLUGINS[flag] for it in flags):
        yield _lacks(key, f"{flag} ", name, release, "parsers", flag)


def _field_slips(key: str, flag: str, fields: Iterable[str], release: VllmRelease) -> Iterator[Slip]:
    strict = flag == "--speculative-config" or version_key(release.version) >= releases.STRICT_CONFIGS
    for field in fields if strict and release.has("fields", flag) else ():
        if not release.has("fields", flag, field.removesuffix("+")):
            yield _lacks(key, f"{flag} key ", field, release, "fields", flag)


def _speculative_slips(key: str, config: dict[str, object], release: VllmRelease) -> Iterator[Slip]:
    yield from _field_slips(key, "--speculative-config", config, release) if config else ()
    method = config.get("method")
    if method and not release.has("speculativeMethods", str(method)):
        yield _lacks(key, "speculative method ", str(method), release, "speculativeMethods")


def _variable_slips(name: str, value: str, release: VllmRelease) -> Iterator[Slip]:
    for kind, parse in (("int", int), ("float", float)):
        try:
            if release.has("variables", name, kind):
                parse(value)
        except ValueError:
            switch = {"true": " Write 1 for true.", "false": " Write 0 for false."}.get(value.lower(), "")
            yield Slip(f"env.{name}", f"vLLM reads it as {_KIND_WORDS[kind]}.", f"Give one.{switch}")
    yield from _choice_slips(f"env.{name}", name, value, release)
