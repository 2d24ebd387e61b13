"""How far off each figure was in real runs. `make bench-planner` fails where these no longer hold."""


def _by_figure(throughput: float, first_token: float, per_token: float, capacity: float) -> dict[str, float]:
    return {
        "outputTokensPerSecond": throughput,
        "firstTokenMs": first_token,
        "perTokenMs": per_token,
        "maxRequestsPerSecond": capacity,
        "costPerMillionTokens": throughput,
    }


MEDIAN = _by_figure(0.12, 0.23, 0.12, 0.10)
FOUR_IN_FIVE = _by_figure(0.38, 0.57, 0.27, 0.28)
