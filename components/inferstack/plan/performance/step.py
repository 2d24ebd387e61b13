"""The time of one step of the engine: memory traffic, arithmetic, exchanges and launches."""

import math
from typing import NamedTuple

from inferstack.plan.performance.calibration import Efficiencies
from inferstack.plan.performance.work import Matrices, Work
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.layout import Layout
from inferstack.spec.gpu_speeds import Speeds

# Between nodes: a 400 Gb/s adapter for each GPU. No run across nodes was at hand, so these are not fitted.
_NETWORK_SECONDS, _NETWORK_BYTES_PER_SECOND = 25e-6, 0.7 * 50e9
_LARGEST_GRAPH = 512
_MESH_PEERS = 7
_V0_SEQUENCE_US = 100
"""An allowance: that engine schedules and samples in Python, while the GPU waits."""


class _Cost(NamedTuple):
    """In seconds."""

    once: float
    per_token: float


class Steps:
    """The steps of one rank, for requests of one length."""

    def __init__(
        self,
        config: EngineConfig,
        layout: Layout,
        speeds: Speeds,
        work: Work,
        lengths: tuple[int, int],
        fitted: Efficiencies,
    ) -> None:
        prompt, reply = lengths
        self._fitted, self._experts, self._layout = fitted, config.facts.experts, layout
        bandwidth = speeds.memory_gb_s * 1e9
        arithmetic = speeds.tflops_16 * 1e12 * min(speeds.sustained * fitted.arithmetic, 1)
        if config.gpu and 10 <= config.gpu.compute_capability < 11:
            arithmetic *= fitted.blackwell_arithmetic

        def cost(matrices: Matrices, share: float = 1) -> _Cost:
            operations = sum(
                count / min(gain, gain**fitted.narrow_gain) for gain, count in matrices.operations
            )
            return _Cost(
                matrices.size / (bandwidth * fitted.weight_bandwidth), operations / (arithmetic * share)
            )

        self._dense, self._head = cost(work.dense), cost(work.head)
        self._routed = cost(work.experts, fitted.expert_arithmetic)
        self._whole_experts = config.spec.expert_parallel

        contexts = [(it, min(prompt + reply / 2, it.attended)) for it in work.attention]
        reading = 2 * work.state_bytes + sum(it.size * tokens for it, tokens in contexts)
        self._per_sequence = max(
            reading / bandwidth,
            sum(it.decode_operations * tokens for it, tokens in contexts) / arithmetic,
        )
        self._per_sequence += 1e-6 * (_V0_SEQUENCE_US if config.v0_engine else fitted.sequence_us)
        spans = [(it, min(prompt, it.attended)) for it in work.attention]
        pairs = sum(it.prefill_operations * span * (1 - span / (2 * prompt)) for it, span in spans)
        self._per_prompt_token = pairs / arithmetic

        hidden = config.facts.hidden * config.dtype_bytes
        shared = work.expert_blocks if layout.dp > 1 else 0
        within, among = (
            _all_reduce(it, layout, config, speeds, fitted) for it in (layout.tp, layout.expert_gpus)
        )
        # Gathering every rank's tokens and scattering the sums moves as much as one all-reduce, in two calls.
        self._fixed = 1e-6 * (work.blocks * fitted.block_us + work.expert_blocks * fitted.routing_us)
        self._fixed += (work.blocks - shared) * within.once + 2 * shared * among.once
        self._per_token = work.blocks * hidden * fitted.activation_passes / bandwidth
        self._per_token += (work.blocks - shared) * hidden * within.per_token
        self._per_shared_token = shared * hidden * among.per_token
        hop = _all_reduce(2 * layout.gpus_per_node if layout.nodes > 1 else 2, layout, config, speeds, fitted)
        self._fixed += (layout.pp - 1) * hop.once
        self._per_token += (layout.pp - 1) * hidden * hop.per_token

        launches = 1e-6 * fitted.eager_block_us * (work.blocks + work.expert_blocks)
        too_long = prompt > (config.options.largest_graph or _LARGEST_GRAPH)
        self._least_decode = 0 if config.options.graphs else launches
        self._least_prefill = launches if too_long else self._least_decode

    def seconds(
        self, sequences: float, ranks: float, prompt_tokens: float = 0, prefilling: float = 0
    ) -> float:
        """`ranks` each decode `sequences`, and `prefilling` of them take `prompt_tokens` too."""
        tokens = sequences + prompt_tokens
        seconds = self._fixed + tokens * self._per_token
        seconds += sequences * self._per_sequence + prompt_tokens * self._per_prompt_token
        seconds += self._overlapped(self._dense.once, tokens * self._dense.per_token)
        seconds += self._overlapped(self._head.once, sequences * self._head.per_token)
        if self._experts:
            routed = sequences * ranks + prompt_tokens * prefilling
            seconds += routed * self._per_shared_token
            seconds += self._overlapped(
                self._routed.once * self._share_read(routed), routed * self._routed.per_token
            )
        return max(seconds, self._least_prefill if prompt_tokens else self._least_decode)

    def _overlapped(self, reading: float, computing: float) -> float:
        order = self._fitted.overlap
        return math.pow(reading**order + computing**order, 1 / order)

    def _share_read(self, tokens: float) -> float:
        """Of the experts on the busiest GPU."""
        assert self._experts
        total, shape = self._experts.total, self._fitted.expert_evenness
        own = self._experts.active / total
        # The first token picks distinct experts, and later ones favour the popular.
        share = 1 - (1 - own) * math.pow(1 + own * max(tokens - 1, 0) / shape, -shape)
        gpus = self._layout.expert_gpus if self._whole_experts else 1
        return min(share + math.sqrt(share * (1 - share) * math.log(gpus) * gpus / total), 1)


def _all_reduce(
    gpus: int, layout: Layout, config: EngineConfig, speeds: Speeds, fitted: Efficiencies
) -> _Cost:
    """Its `per_token` is for one byte."""
    local = min(gpus, layout.gpus_per_node)
    nodes = gpus / local
    latency, share = (
        (fitted.pcie_us, fitted.pcie_bandwidth) if speeds.pcie else (fitted.link_us, fitted.link_bandwidth)
    )
    if config.gpu and config.gpu.amd:  # each pair of GPUs has a link of its own, and there is no switch
        share *= min(max(local - 1, 1) / _MESH_PEERS, 1)
    return _Cost(
        1e-6 * latency * math.log2(local) + _NETWORK_SECONDS * math.log2(nodes),
        2 * (1 - 1 / local) / (speeds.link_gb_s * 1e9 * share)
        + 2 * (1 - 1 / nodes) / (_NETWORK_BYTES_PER_SECOND * local),
    )
