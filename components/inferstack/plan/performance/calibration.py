"""What neither a card's speeds nor vLLM's source fix. `benchmarks.planner_serving --fit` prints these."""

from typing import NamedTuple


class Efficiencies(NamedTuple):
    arithmetic: float = 0.885
    """The share of a card's sustained arithmetic that a dense layer reaches."""
    blackwell_arithmetic: float = 0.677
    """What data-centre Blackwell reaches of that."""
    narrow_gain: float = 0.618
    """8 or 4 bits give their published speed-up raised to this power."""
    expert_arithmetic: float = 0.297
    """What experts reach, against dense layers."""
    weight_bandwidth: float = 0.74
    """The share of the memory's bandwidth at which weights are read."""
    overlap: float = 1.14
    """Reading and arithmetic add as a norm of this order: 1 is a sum, and a large one is the slower alone."""
    expert_evenness: float = 2.07
    """The shape of the gamma distribution of the experts' popularity. A large one is even routing."""
    block_us: float = 11.4
    """The small kernels of one block of attention or MLP."""
    routing_us: float = 26
    """What a block of experts adds to that."""
    eager_block_us: float = 308
    """The host's time to launch a block that no CUDA graph holds."""
    activation_passes: float = 7.68
    """The times that a block reads or writes a token's hidden state."""
    sequence_us: float = 11.6
    """Scheduling and sampling, for each sequence of a step."""
    link_us: float = 8.06
    """An all-reduce's latency over NVLink, for each doubling of its GPUs."""
    link_bandwidth: float = 0.263
    """The share of NVLink's bandwidth that it reaches."""
    pcie_us: float = 39.7
    pcie_bandwidth: float = 0.155
    """The same two over PCIe."""
    request_ms: float = 7.05
    """A request's way through the API server."""
    prompt_token_us: float = 2.68
    """Tokenizing."""
    steps_waited: float = 0.847
    """The steps that are under way, or already scheduled, when a request arrives."""


FITTED = Efficiencies()
