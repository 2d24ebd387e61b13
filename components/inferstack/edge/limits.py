"""Each key's limits on rate and concurrency."""

from inferstack.edge.replies import refuse_early
from inferstack.edge.syntax import Section, map_file
from inferstack.spec.edge import Edge

_RATES_FILE = "rate-limits.map"
_CONCURRENCY_FILE = "concurrency-limits.map"
_WORD = 2**32 - 1


def key_limits(edge: Edge) -> Section:
    keys = edge.all_keys
    rates = {name: key.requests_per_minute for name, key in keys.items() if key.requests_per_minute}
    caps = {name: key.max_concurrent_requests for name, key in keys.items() if key.max_concurrent_requests}
    section = Section()
    if rates or caps:
        section.add(
            f"stick-table type string len 64 size {len(keys) + 1} store conn_cur,gpt0",
            "http-request track-sc0 var(txn.key)",
        )
    if caps:
        section.files[_CONCURRENCY_FILE] = map_file(caps)
        capped = f"{{ var(txn.key),map_str_int({_CONCURRENCY_FILE}),set-var(req.cap) -m found }}"
        message, over = (
            "This key has too many requests running.",
            f"{capped} {{ sc0_conn_cur,sub(req.cap) gt 0 }}",
        )
        section.include(refuse_early(429, "concurrency_limit_exceeded", message, "Retry-After 1", when=over))
    if rates:
        section.files[_RATES_FILE] = map_file(rates)
        section.include(_token_bucket())
    return section


def _token_bucket() -> Section:
    """HAProxy's own rate counters cannot say when to come back, so Retry-After would be a guess."""
    # The debt in seconds, rounded up, less the minute that the bucket holds.
    wait = "Retry-After %[var(req.debt),mul(60),sub(1),div(req.rate),div(1000),sub(59)]"
    section = Section()
    section.add(
        "# A token bucket that holds a minute's requests. In thousandths of a request, `clock` is all that",
        "# was ever allowed, and `debt` how far ahead of it this request puts the key. gpt0 has 32 bits,",
        "# so a key that is behind the clock shows as an impossible debt: its bucket is full.",
        f"http-request set-var(req.rate) var(txn.key),map_str_int({_RATES_FILE})",
        "http-request set-var(req.clock) date(0,ms),sub(proc.started),mul(req.rate),div(60)",
        f"http-request set-var(req.debt) sc0_get_gpt0,sub(req.clock),and({_WORD}),add(1000)",
        "http-request set-var(req.debt) int(1000) if { var(req.debt),sub(1000),div(req.rate) gt 1020 }",
    )
    message, over = (
        "This key has sent too many requests this minute.",
        "{ var(req.debt),sub(1),div(req.rate) ge 1000 }",
    )
    section.include(refuse_early(429, "rate_limit_exceeded", message, wait, when=over))
    section.add(
        f"http-request sc-set-gpt0(0) var(req.debt),add(req.clock),and({_WORD})"
        " if { var(req.debt) -m found }"
    )
    return section
