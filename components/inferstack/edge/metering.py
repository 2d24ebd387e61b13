"""Counts tokens by key and model, and holds keys to `tokensPerMinute`. The work is in meter.lua."""

from collections.abc import Sequence

from inferstack.edge.models import ServedModel
from inferstack.edge.replies import refuse, refuse_early
from inferstack.edge.syntax import Section, map_file
from inferstack.spec.edge import Edge

LOG_FIELDS = (
    ',"inputTokens":%[var(txn.input_tokens,0)],"outputTokens":%[var(txn.output_tokens,0)]'
    ',"tokensEstimated":%[var(txn.estimated,false)]'
)
_RATES_FILE = "token-limits.map"
_SERIES_FILE = "metered.list"


def token_limits(edge: Edge) -> Section:
    """For the public port."""
    rates = {name: key.tokens_per_minute for name, key in edge.all_keys.items() if key.tokens_per_minute}
    if not rates:
        return Section()
    limited = f"{{ var(txn.key),map_str_int({_RATES_FILE}),set-var(txn.token_rate) -m found }}"
    section = Section(
        [f"http-request lua.check_tokens if METH_POST {limited}"], {_RATES_FILE: map_file(rates)}
    )
    message, wait = "This key has used too many tokens this minute.", "Retry-After %[var(req.wait)]"
    section.include(
        refuse_early(429, "token_limit_exceeded", message, wait, when="{ var(req.wait) -m found }")
    )
    return section


def pool_rules(context_tokens: int) -> list[str]:
    """For a pool's backend, before the members of the body are added."""
    return [
        "http-request del-header Accept-Encoding",
        "http-request lua.ask_for_usage if { var(txn.route) -m end /completions }"
        r" { req.body -m sub stream \\u006 \\u007 }",
        refuse(400, "invalid_body", "stream must be true or false.") + " if { var(req.odd_stream) -m found }",
        f"filter lua.meter {context_tokens}",
    ]


def private_rules(edge: Edge, models: Sequence[ServedModel]) -> Section:
    """Every series starts at 0, or Prometheus would miss the first tokens of each."""
    series = (
        f"{name} {model.id} {_label(model.name)}\n"
        for name, key in edge.all_keys.items()
        for model in models
        if model.allowed(key)
    )
    return Section([f"filter lua.token_metrics {_SERIES_FILE}"], {_SERIES_FILE: "".join(series)})


def _label(name: str) -> str:
    return name.replace("\\", r"\\").replace('"', r"\"")
