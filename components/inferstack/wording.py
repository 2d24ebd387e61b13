"""What the plan, the policies and the review must say alike."""

HOURS_PER_MONTH = 730


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def split(tp: int, pp: int, dp: int = 1) -> str:
    return f"TP {tp} x PP {pp}" + f" x DP {dp}" * (dp > 1)


def figure(value: float) -> str:
    """To three digits, as no estimate has more."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
