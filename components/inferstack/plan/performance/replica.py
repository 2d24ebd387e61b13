"""vLLM's batching: how many requests a replica runs at once, and how long each then takes."""

import math
from typing import NamedTuple

from inferstack.plan.performance.calibration import FITTED, Calibration
from inferstack.plan.performance.step import Steps
from inferstack.plan.performance.work import work_of
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.search import Trial
from inferstack.spec.scalars import GIB
from inferstack.spec.traffic import Traffic


class Pace(NamedTuple):
    """Seconds, at one size of batch."""

    decode: float
    """A step with no prompt in it."""
    stall: float
    """What the other requests' prompts add to that, on average."""
    prompt: float
    """What one prompt adds to the steps that carry it."""
    request: float
    """How long a request holds its place in the batch."""


class Replica:
    """A replica is lanes that each run a batch: one for each data-parallel rank and each pipeline stage."""

    def __init__(
        self, config: EngineConfig, trial: Trial, traffic: Traffic, fitted: Calibration = FITTED
    ) -> None:
        assert config.gpu
        layout, speeds = trial.layout, config.gpu.speeds
        work = work_of(config, layout, speeds)
        self.config, self.trial, self.fitted = config, trial, fitted
        self.prompt, self.reply = traffic.input_tokens, traffic.output_tokens
        self.steps = Steps(config, layout, speeds, work, (self.prompt, self.reply), fitted)
        self.lanes = layout.dp * layout.pp
        self._ranks_in_step = layout.dp if config.facts.experts else 1
        self.chunks_prompts = config.chunks_prompts

        def held(tokens: float) -> float:
            """The requests of this length that a lane's share of the cache holds."""
            size = sum(it.size * min(tokens, it.kept) for it in work.attention)
            size += work.state_bytes * config.states_per_request
            return max(
                min(trial.estimate.memory.kv_cache_gib * GIB / max(size, 1), config.sequences / layout.pp), 1
            )

        # Beyond this, the steps' budget of tokens cannot take in prompts as fast as requests end.
        fed = config.batched_tokens * self.reply / (self.prompt + self.reply)
        self.most_running = max(min(held(self.prompt + self.reply / 2), fed), 1)
        self.most_admitted = max(min(held(self.prompt), fed), 1)
        """vLLM admits a request once its prompt fits, and preempts it when the cache runs out."""
        self.full = self.pace(self.most_running)

    def __str__(self) -> str:
        return f"{self.trial.layout}{', expert parallel' * self.config.spec.expert_parallel}"

    @property
    def most_per_second(self) -> float:
        return self.lanes * self.most_running / self.full.request

    def pace(self, batch: float) -> Pace:
        """Prompts come in lumps, and a lump in one lane holds up every lane that steps with it."""
        decode = self.steps.seconds(batch)
        flow = batch * self.prompt / self.reply
        lump = min(max(self.prompt, flow), self.config.batched_tokens)
        often = min(flow / lump, 1)
        in_any_rank = 1 - (1 - often) ** self._ranks_in_step
        added = self.steps.seconds(batch, lump, self._ranks_in_step * often / in_any_rank) - decode
        in_any_lane = 1 - (1 - in_any_rank) ** self.trial.layout.pp
        prompt = added * self.prompt / lump
        stall = added * in_any_lane * (flow / lump / often) * (1 - 1 / batch)
        return Pace(decode, stall, prompt, self.reply * (decode + stall) + prompt)

    def first_token(self, batch: float, pace: Pace) -> float:
        """With no queue: the API server, the steps under way, and those that carry its own prompt."""
        fitted = self.fitted
        front = 1e-3 * fitted.request_ms + 1e-6 * fitted.prompt_token_us * self.prompt
        chunks = math.ceil(self.prompt / self.config.batched_tokens)
        waited = fitted.steps_waited * (1 - 1 / batch) * (pace.decode + pace.stall)
        return front + waited + chunks * pace.decode + pace.prompt

    def prompt_in_a_burst(self, batch: float) -> float:
        """What each prompt takes when they fill whole steps."""
        lump = min(batch * self.prompt, self.config.batched_tokens)
        return self.steps.seconds(0, lump, self._ranks_in_step) * self.prompt / lump
