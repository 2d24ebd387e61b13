"""Sizes one deployment for its traffic, and says what it will then do."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from inferstack.errors import Problem, Refusal
from inferstack.plan.performance import goals
from inferstack.plan.performance.goals import HEADROOM, MOST_REPLICAS, Option
from inferstack.plan.performance.layouts import Settle, fitting_layouts
from inferstack.plan.performance.measured import unmeasured
from inferstack.plan.performance.queueing import serve
from inferstack.plan.performance.replica import ReplicaModel
from inferstack.plan.remedies import alternatives, changed, largest_that
from inferstack.plan.request import Request
from inferstack.plan.values import Curve, Performance, Served
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.layout import Layout
from inferstack.plan.vllm.search import UNPINNED, Trial, search
from inferstack.spec.traffic import Traffic
from inferstack.wording import counted, figure

_RUNNERS_UP = 3
# A curve, and the shares of a replica's capacity that it runs between.
_POINTS, _LIGHTEST, _BUSIEST = 48, 0.03, 0.95
_ANY_NUMBER = range(1, MOST_REPLICAS + 1)
_MORE = f"{HEADROOM - 1:.0%} more traffic"


class TrafficSizer:
    """`trial` is the layout that it would have without goals: the locked one, or the smallest."""

    def __init__(
        self, request: Request, traffic: Traffic, config: EngineConfig, trial: Trial, settle: Settle
    ) -> None:
        # A short run starts on idle replicas, and so would meet goals that the steady load misses.
        self._traffic = traffic.model_copy(update={"requests": None}) if traffic.has_goals else traffic
        self._request, self._settle = request, settle
        self._config, self._trial = config, trial
        spec = request.spec
        self._given = spec.replicas if "replicas" in spec.model_fields_set or not traffic.has_goals else None
        self._searches = traffic.has_goals and not request.locked
        locked = request.locked and request.locked.replicas
        self._locked_replicas = (
            min(locked, spec.autoscaling.max_replicas) if locked and spec.autoscaling else locked
        )

    @cached_property
    def _tried(self) -> list[ReplicaModel]:
        return self._replicas(self._config, self._trial)

    @cached_property
    def _options(self) -> list[Option]:
        """The chosen one first."""
        if not self._searches:
            return [self._as_it_is()]
        replicas = self._tried
        if not any(map(self._counts, replicas)):
            return [self._as_it_is()]  # the pool is too small, which its own check says better
        if options := goals.ranked(replicas, self._counts, self._traffic):
            return options
        raise Refusal(self._unmet(replicas))

    @property
    def layout(self) -> tuple[EngineConfig, Layout]:
        """Before the defaults that depend on it."""
        replica = self._options[0].replica
        change = {"expert_parallel": replica.config.spec.expert_parallel}
        return replace(self._config, spec=changed(self._config.spec, change)), replica.trial.layout

    @property
    def chosen(self) -> dict[str, object]:
        best = self._options[0]
        replicas = self._locked_replicas or best.copies if self._given is None else self._given
        return {"replicas": replicas, "expert_parallel": best.replica.config.spec.expert_parallel}

    def performance(self) -> Performance | None:
        (replica, count, served), *others = self._options
        traffic = self._traffic
        if self._given == 0:
            return None
        scaling = self._request.spec.autoscaling
        follows = scaling and not {"query", "waiting_requests_per_replica"} & scaling.model_fields_set
        return Performance(
            served,
            count * replica.most_per_second,
            count,
            goals.scaling_threshold(replica, count, traffic) if follows else None,
            tuple(unmeasured(replica)),
            tuple(f"{it}: {_latencies(it.served)}" for it in others[:_RUNNERS_UP]),
            lambda requests: serve(replica, count, traffic.model_copy(update={"requests": requests})),
            self._curves,
        )

    def notes(self) -> Iterator[str]:
        (replica, count, _), traffic = self._options[0], self._traffic
        if traffic.has_goals and self._given != 0 and goals.meets(replica, count, traffic, HEADROOM):
            cheapest = " No layout that was tried does so on fewer GPUs." * (
                self._searches and not self._cheaper
            )
            yield f"It meets its goals with {_MORE}.{cheapest}"

    @cached_property
    def _cheaper(self) -> Option | None:
        """What would be chosen if there could be more replicas."""
        unlimited = self._searches and goals.ranked(self._tried, lambda _: _ANY_NUMBER, self._traffic)
        best = unlimited[0] if unlimited else None
        return best if best and self._limits(best) and best.gpus < self._options[0].gpus else None

    def warnings(self) -> Iterator[str]:
        if cheaper := self._cheaper:
            yield f"traffic: {cheaper}, would meet its goals too{self._limits(cheaper)}."
        (replica, count, served), traffic = self._options[0], self._traffic
        if self._given == 0 or goals.meets(replica, count, traffic, HEADROOM if traffic.has_goals else 1):
            return
        enough = goals.fewest(replica, _ANY_NUMBER, traffic)
        fix = f" It takes {counted(enough, 'replica')} to leave room for {_MORE}." if enough else ""
        fix += " `inferstack lock --update` chooses again." * bool(self._request.locked and traffic.has_goals)
        load = goals.load_in_replicas(replica, traffic) / count
        if load > 1:
            most = (
                f"{int(count * replica.most_running):,} requests run at once"
                if traffic.concurrency
                else f"{figure(count * replica.most_per_second)} requests a second are served"
            )
            yield f"traffic: overloaded. On {counted(count, 'replica')}, {most}, and the rest queue.{fix}"
        elif missed := goals.missed(served, traffic):
            misses = " and ".join(f"{key} {goal:g} with {figure(it)}" for key, (goal, it) in missed.items())
            yield f"traffic: it is expected to miss {misses}.{fix}"
        else:
            yield f"traffic: it meets its goals, but would not with {_MORE}.{fix}"

    def _replicas(self, config: EngineConfig, smallest: Trial) -> list[ReplicaModel]:
        free = bool(config.facts.experts) and "expert_parallel" not in self._request.spec.model_fields_set
        layouts = fitting_layouts(config, self._request.pool, smallest, free)
        return [ReplicaModel(*self._settle(*pair), self._traffic) for pair in layouts]

    def _counts(self, replica: ReplicaModel) -> range:
        """With autoscaling, a given `replicas` is only the least. With 0, the layout is chosen for later."""
        scaling, pool, layout = self._request.spec.autoscaling, self._request.pool, replica.trial.layout
        most = scaling.max_replicas if scaling else self._given or MOST_REPLICAS
        room = (
            most
            if pool.holds(layout.demand(most))
            else largest_that(most, lambda it: pool.holds(layout.demand(it)))
        )
        # The pool has to hold an autoscaled deployment at its largest.
        return range(self._given or 1, (0 if scaling and room < most else room) + 1)

    def _as_it_is(self) -> Option:
        replica = ReplicaModel(*self._settle(self._config, self._trial), self._traffic)
        least, scaling = self._given or self._locked_replicas, self._request.spec.autoscaling
        if least and not scaling:
            count = least
        else:
            counts = range(least or 1, scaling.max_replicas + 1) if scaling else self._counts(replica)
            count = goals.fewest(replica, counts, self._traffic) or (scaling and scaling.max_replicas) or 1
        return Option(replica, count, serve(replica, count, self._traffic))

    def _unmet(self, replicas: list[ReplicaModel]) -> Problem:
        request, traffic = self._request, self._traffic
        raised = goals.nearest(replicas, self._counts, traffic)
        asked = traffic.model_dump(by_alias=True)
        eased = Traffic.model_validate(asked | raised)
        wanted, reached = (" and ".join(f"{key} {it[key]:.10g}" for key in raised) for it in (asked, raised))
        fixes = [f"set {reached}"]
        if unlimited := goals.ranked(replicas, lambda _: _ANY_NUMBER, traffic):
            fixes.append(f"make room for {unlimited[0]}{self._limits(unlimited[0])}")
        assert request.gpu
        return Problem(
            f"{request.path}.traffic" + f".{next(iter(raised))}" * (len(raised) == 1),
            f"nothing {'that there is room for' if unlimited else f'on {request.gpu.name}'} meets {wanted}. "
            f"The nearest is {reached}, on {goals.ranked(replicas, self._counts, eased)[0]}.",
            alternatives(fixes),
        )

    def _limits(self, option: Option) -> str:
        """The settings that stand in its way."""
        pool, scaling = self._request.pool, self._request.spec.autoscaling
        demand = option.replica.trial.layout.demand(option.copies)
        limits = {
            "autoscaling.maxReplicas": scaling and scaling.max_replicas < option.copies,
            "replicas": not scaling and self._given and self._given < option.copies,
            f"{pool.path}.{pool.nodes_key} to {pool.nodes_needed(demand)}": not pool.holds(demand),
        }
        names = [name for name, stands in limits.items() if stands]
        return f": raise {' and '.join(names)}" if names else ""

    def _curves(self) -> list[Curve]:
        planned, unpinned = (
            self._options[0].replica,
            replace(self._config, spec=changed(self._config.spec, UNPINNED)),
        )
        smallest = search(unpinned, self._request.pool).chosen
        others = self._replicas(unpinned, smallest) if smallest else []
        return [
            Curve(str(it), it.trial.layout.gpus, tuple(self._sweep(it)), it is planned)
            for it in (planned, *(it for it in others if str(it) != str(planned)))
        ]

    def _sweep(self, replica: ReplicaModel) -> Iterator[Served]:
        steady = self._traffic.model_copy(update={"requests": None})
        most = _BUSIEST / goals.load_in_replicas(replica, steady)
        least = 1 / steady.concurrency if steady.concurrency else most * _LIGHTEST
        scales = (least * math.pow(max(most / least, 1), point / _POINTS) for point in range(_POINTS + 1))
        return (serve(replica, 1, steady, scale) for scale in scales)


def _latencies(served: Served) -> str:
    return (
        f"{figure(served.first_token_ms)} ms to the first token and {figure(served.per_token_ms)} ms a token"
    )
