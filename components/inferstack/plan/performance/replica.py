"""vLLM's batching: how many requests a replica runs at once, and how long each then takes."""

import math
from typing import NamedTuple

from inferstack.plan.performance.calibration import FITTED, Efficiencies
from inferstack.plan.performance.step import Steps
from inferstack.plan.performance.work import work_of
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.search import Trial
from inferstack.spec.scalars import GIB
from inferstack.spec.traffic import Traffic


class Pace(NamedTuple):
    """Seconds, with some number of requests running."""

    decode: float
    """A step with no prompt in it."""
    stall: float
    """What the other requests' prompts add to that, on average."""
    prompt: float
    """What the prompts add to the steps that carry one request's."""
    request: float
    """How long a request holds its place in the batch."""


class ReplicaModel:
    """A replica is lanes that each run a batch: one for each data-parallel rank and each pipeline stage."""

    def __init__(
        self, config: EngineConfig, trial: Trial, traffic: Traffic, fitted: Efficiencies = FITTED
    ) -> None:
        assert config.gpu
        layout, speeds = trial.layout, config.gpu.speeds
        work = work_of(config, layout, speeds)
        self.config, self.trial, self.fitted = config, trial, fitted
        self.prompt, self.reply = traffic.input_tokens, traffic.output_tokens
        self.steps = Steps(config, layout, speeds, work, (self.prompt, self.reply), fitted)
        self.lanes = layout.dp * layout.pp

        def held(tokens: float) -> float:
            """The requests of this length that the replica runs at once."""
            size = sum(it.size * min(tokens, it.kept) for it in work.attention)
            size += work.state_bytes * config.states_per_request
            cached = trial.estimate.memory.kv_cache_gib * GIB * layout.pp / max(size, 1)
            # Beyond this, the steps' budget of tokens cannot take in prompts as fast as requests end.
            fed = config.batched_tokens * layout.pp * self.reply / (self.prompt + self.reply)
            batched = layout.dp * max(min(cached, fed, config.sequences), 1)
            return min(batched, config.spec.max_connections or batched)

        self.most_running = held(self.prompt + self.reply / 2)
        self.most_admitted = held(self.prompt)
        """vLLM admits a request once its prompt fits, and preempts it when the cache runs out."""
        self.most_per_second = self.most_running / self.pace(self.most_running).request

    def __str__(self) -> str:
        return f"{self.trial.layout}{', expert parallel' * self.config.spec.expert_parallel}"

    def pace(self, running: float) -> Pace:
        """Prompts come in lumps, and a lump in one lane holds up every lane that steps with it."""
        batch, ranks, stages = self._spread(running)
        decode = self.steps.seconds(batch, ranks)
        flow = batch * self.prompt / self.reply
        lump = min(max(self.prompt, flow), self.config.batched_tokens)
        often = min(flow / lump, 1)
        in_any_rank = 1 - (1 - often) ** ranks
        added = self.steps.seconds(batch, ranks, lump, ranks * often / in_any_rank) - decode
        stall = added * (1 - (1 - in_any_rank) ** stages) * max(flow / lump, 1)
        others = 1 - 1 / (batch * ranks * stages)
        return Pace(decode, stall * others, added * max(self.prompt / lump, 1), self.reply * (decode + stall))

    def first_token(self, running: float, pace: Pace) -> float:
        """With no queue: the API server, the steps under way, and those that carry its own prompt."""
        fitted = self.fitted
        front = 1e-3 * fitted.request_ms + 1e-6 * fitted.prompt_token_us * self.prompt
        chunks = math.ceil(self.prompt / self.config.batched_tokens)
        waited = fitted.steps_waited * (1 - 1 / math.prod(self._spread(running))) * (pace.decode + pace.stall)
        return front + waited + chunks * pace.decode + pace.prompt

    def burst(self, requests: float) -> float:
        """The time to take in this many prompts, when they fill whole steps."""
        batch, ranks, _ = self._spread(requests)
        lump = min(batch * self.prompt, self.config.batched_tokens)
        return self.steps.seconds(0, ranks, lump, ranks) * batch * self.prompt / lump

    def _spread(self, running: float) -> tuple[float, float, float]:
        """A lane's batch, and the busy ranks and stages that step together. A dense model's ranks do not."""
        layout = self.trial.layout
        ranks = min(running, layout.dp)
        stages = min(running / ranks, layout.pp)
        return max(running / self.lanes, 1), ranks if self.config.facts.experts else 1, stages
