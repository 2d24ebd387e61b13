"""What the plan, the policies and the review must say alike."""

HOURS_PER_MONTH = 730


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def split(tp: int, pp: int, dp: int = 1) -> str:
    return f"TP {tp} x PP {pp}" + f" x DP {dp}" * (dp > 1)
