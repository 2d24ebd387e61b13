"""A report as one GitHub comment."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from inferstack.plan.performance.errors import MEDIAN
from inferstack.policy.capacity import Capacity, Speed
from inferstack.policy.usage import Usage
from inferstack.review.effects import Effect
from inferstack.review.report import Report
from inferstack.review.text import code, fenced, within
from inferstack.wording import counted, figure

LONGEST_COMMENT_BYTES = 65_000
"""GitHub takes 65,536 characters."""
_SECTION_BYTES = 7_000
_TABLE_BYTES = 20_000
_GRAVE = {
    "Refused": "may be refused",
    "Outage": "causes an outage",
    "Unknown": "may cut off clients",
    "Changes": "may restart a model",
}
_NOTEWORTHY = {
    "who can call it": ("Exposure", "TLS", "Key", "Authentication", "Browser"),
    "the quotas": ("Quota",),
}
_NOTHING = "\u2013"
_ARROW = "\u2192"


def marker(stack: str) -> str:
    """The first line, by which a workflow finds the comment to update."""
    return f"<!-- inferstack-review: {stack} -->"


def markdown(report: Report) -> str:
    parts = [f"{marker(report.stack)}\n## Stack {code(report.stack)}: {_verdict(report)}"]
    if report.errors:
        parts += ["### Errors", fenced(list(report.errors), _SECTION_BYTES)]
    parts += [
        *_for_clients(report),
        *_deployments(report),
        *_speeds(report),
        *_effects(report),
        *_quota(report),
        *_violations(report),
    ]
    parts += [f"> {note}" for note in report.notes]
    if report.warnings:
        parts.append(
            _folded(counted(len(report.warnings), "warning"), fenced(list(report.warnings), _SECTION_BYTES))
        )
    if report.diff:
        room = LONGEST_COMMENT_BYTES - sum(len(part.encode()) + 2 for part in parts) - 500
        ops = Counter(line.split()[1] for line in report.diff if not line.startswith(" "))
        title = "Resource diff: " + ", ".join(f"{count} to {op}" for op, count in ops.items())
        parts.append(_folded(title, fenced(list(report.diff), room, "diff")))
    return "\n\n".join(parts) + "\n"


def _verdict(report: Report) -> str:
    if report.errors:
        return "cannot be deployed"
    if report.blocked:
        return "blocked by policy"
    kinds = {effect.kind for effect in (*report.for_clients, *(report.effects or ()))}
    verdicts = [verdict for kind, verdict in _GRAVE.items() if kind in kinds][:1]
    changed = [
        what for what, subjects in _NOTEWORTHY.items() if any(kind.startswith(subjects) for kind in kinds)
    ]
    if changed and (report.before or "Quota" in kinds):
        verdicts.append(f"changes {' and '.join(changed)}")
    if verdicts or report.headline:
        return report.headline or ", and ".join(verdicts)
    if report.effects is None:
        return "the plan fits" if report.after else "nothing to plan"
    return "no outage" if report.diff else "no changes"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], room: int) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(within(lines, room, "| and {} more |"))


def _shift(before: str | None, after: str) -> str:
    """`before` is None where it is not known."""
    if before in (None, after):
        return after or _NOTHING
    return f"{before or _NOTHING} {_ARROW} **{after or _NOTHING}**"


def _span(least: float | None, most: float | None) -> str:
    if least is None or most is None:
        return ""
    return f"{least:,.0f}" if most <= least else f"{least:,.0f} to {most:,.0f}"


def _model(of: Capacity) -> str:
    revision = re.sub(r"^([0-9a-f]{7})[0-9a-f]{33}$", r"\1", of.revision or "")
    return code(f"{of.model}@{revision}" if revision else of.model)


def _gpus(of: Capacity) -> str:
    each = of.gpus_per_replica
    return f"{_span(of.min_replicas * each, of.max_replicas * each)} {code(of.gpu)}" if of.gpu else "0"


def _kv_cache(of: Capacity) -> str:
    if of.kv_cache_tokens is None:
        return ""
    full = (
        f" ({counted(of.kv_cache_tokens // of.max_model_len * of.replicas, 'full context')})"
        if of.max_model_len
        else ""
    )
    return f"{of.kv_cache_tokens * of.replicas:,}{full}"


_COLUMNS: dict[str, Callable[[Capacity], str]] = {
    "Model": _model,
    "Engine": lambda of: code(of.engine),
    "Layout": lambda of: of.layout,
    "Replicas": lambda of: _span(of.min_replicas, of.max_replicas),
    "GPUs": _gpus,
    "Context": lambda of: _span(of.max_model_len, of.max_model_len),
    "KV cache, tokens": _kv_cache,
    "Cost a month": lambda of: _span(of.monthly_cost(of.min_replicas), of.monthly_cost(of.max_replicas)),
}


def _deployments(report: Report) -> Iterator[str]:
    before, after = report.before, report.after
    if after is None or not (after or before):
        return
    rows = [
        _row((before or {}).get(key), after.get(key), before is not None)
        for key in {**after, **(before or {})}
    ]
    rows.sort(key=lambda row: "**" not in "".join(row))  # changes first, so that they are never what is cut
    if len(rows) > 1:
        was, now = None if before is None else _totals(list(before.values())), _totals(list(after.values()))
        sums = (_shift(was[name] if was else None, now[name]) if name in now else "" for name in _COLUMNS)
        rows.insert(0, ["All", *sums])
    yield _table(["Deployment", *_COLUMNS], rows, _TABLE_BYTES)


def _row(was: Capacity | None, now: Capacity | None, compared: bool) -> list[str]:
    if was and now:
        return [
            _shift(code(was.name), code(now.name)),
            *(_shift(show(was), show(now)) for show in _COLUMNS.values()),
        ]
    only = was or now
    assert only
    label = " **removed**" if was else " **new**" if compared else ""
    return [code(only.name) + label, *(show(only) or _NOTHING for show in _COLUMNS.values())]


_SPEEDS = {
    "maxRequestsPerSecond": "Most requests a second",
    "firstTokenMs": "First token, ms",
    "perTokenMs": "Each token, ms",
    "costPerMillionTokens": "A million output tokens",
}


def _speeds(report: Report) -> Iterator[str]:
    before = {key: of.speed for key, of in (report.before or {}).items()}
    after = {key: of for key, of in (report.after or {}).items() if of.speed or before.get(key)}
    if not after:
        return
    rows = [[code(of.name), *_speed_cells(before.get(key), of.speed or Speed())] for key, of in after.items()]
    rows.sort(key=lambda row: "**" not in "".join(row))
    titles = (f"{title} (\u00b1{MEDIAN[key]:.0%})" for key, title in _SPEEDS.items())
    yield "### Predicted speed and cost"
    yield _table(["Deployment", "Traffic", *titles], rows, _SECTION_BYTES)
    outside = dict.fromkeys(what for of in after.values() if of.speed for what in of.speed.unmeasured)
    further = f" Outside what was measured: {', '.join(map(code, list(outside)[:20]))}." * bool(outside)
    yield f"Each is a mean, with the planner's median error against real runs.{further}"


def _speed_cells(was: Speed | None, now: Speed) -> Iterator[str]:
    yield _shift(code(was.traffic) if was and was.traffic else None, now.traffic and code(now.traffic))
    old, new = ((it or Speed()).model_dump(by_alias=True) for it in (was, now))
    for key in _SPEEDS:
        change = (
            f" ({new[key] / old[key] - 1:+.0%})" if old[key] and new[key] and old[key] != new[key] else ""
        )
        yield _shift(old[key] and figure(old[key]), figure(new[key]) if new[key] else "") + change


def _totals(deployments: Sequence[Capacity]) -> dict[str, str]:
    def added(amount: Callable[[Capacity, int], float | None]) -> str:
        pairs = [(amount(of, of.min_replicas), amount(of, of.max_replicas)) for of in deployments]
        known = [(least, most) for least, most in pairs if least is not None and most is not None]
        return _span(sum(least for least, _ in known), sum(most for _, most in known)) if known else ""

    return {
        "Replicas": added(lambda _, replicas: replicas),
        "GPUs": added(lambda of, replicas: replicas * of.gpus_per_replica),
        "Cost a month": added(Capacity.monthly_cost),
    }


def _line(effect: Effect) -> str:
    first, _, name = effect.kind.partition(" ")
    kind = effect.kind if re.fullmatch(r"[A-Za-z0-9 ,-]+", effect.kind) else f"{first} {code(name)}"
    return f"- **{kind}:** {effect.sentence}"


def _for_clients(report: Report) -> Iterator[str]:
    if report.for_clients:
        ordered = sorted(dict.fromkeys(report.for_clients), key=lambda effect: effect.kind not in _GRAVE)
        yield "### Access and limits" if report.before is None else "### What changes for clients and owners"
        yield "\n".join(within([_line(effect) for effect in ordered], _SECTION_BYTES, "- And {} more."))


def _effects(report: Report) -> Iterator[str]:
    if report.effects is None or not report.diff:
        return
    kinds = {effect.kind for effect in (*report.effects, *report.for_clients)}
    kinds |= {"Outage"} if kinds & {"Unknown", "Refused"} else set()
    kinds |= {"Outage", "Restarts", "Downloads"} if "Changes" in kinds else set()
    lines = [_line(effect) for effect in report.effects]
    absent = {"Outage": "outage", "Restarts": "restart", "Downloads": "download", "Deletes": "deletion"}
    spared = [f"no {noun}" for kind, noun in absent.items() if kind not in kinds]
    yield "### What would happen" if report.blocked else "### What happens"
    last = [f"- {', '.join(spared).capitalize()}."] if spared else []
    yield "\n".join([*within(lines, _SECTION_BYTES, "- And {} more."), *last])


def _quota(report: Report) -> Iterator[str]:
    before = {found.key: found for found in report.usage_before}

    def row(found: Usage) -> list[str]:
        was = f"{before[found.key].used:,.0f}" if found.key in before else "0" if before else None
        left = "**over**" if found.exceeded else f"{found.limit - found.used:,.0f}"
        return [code(found.subject), _shift(was, f"{found.used:,.0f}"), f"{found.limit:,.0f}", left]

    if report.usage_after:
        rows = [row(found) for found in sorted(report.usage_after, key=lambda found: not found.exceeded)]
        yield "### Quota"
        yield _table(["Limit on", "Peak, with surge", "Allowed", "Left"], rows, _SECTION_BYTES)


def _violations(report: Report) -> Iterator[str]:
    if report.findings:
        ordered = sorted(report.findings, key=lambda finding: not finding.mandatory)
        lines = [f"[{'mandatory' if f.mandatory else 'advisory'}] {f.rule}: {f.message}" for f in ordered]
        yield "### Policy violations"
        yield fenced(lines, _SECTION_BYTES)
    elif report.effects is not None:
        yield "No violation of the rules that are on." if report.rules_off else "No policy violations."
    if report.rules_off:
        yield f"**Disabled for this stack:** {', '.join(map(code, report.rules_off))}."
