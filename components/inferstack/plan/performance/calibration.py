"""What neither a card's speeds nor vLLM's source fix. `benchmarks.planner_serving --fit` prints these."""

from typing import NamedTuple


class Efficiencies(NamedTuple):
    arithmetic: float = 0.9
    """The share of a card's sustained arithmetic that a dense layer reaches."""
    blackwell_arithmetic: float = 0.627
    """What data-centre Blackwell reaches of that."""
    narrow_gain: float = 0.68
    """8 or 4 bits give their published speed-up raised to this power."""
    expert_arithmetic: float = 0.322
    """What experts reach, against dense layers."""
    weight_bandwidth: float = 0.74
    """The share of the memory's bandwidth at which weights are read."""
    overlap: float = 1.11
    """Reading and arithmetic add as a norm of this order: 1 is a sum, and a large one is the slower alone."""
    expert_evenness: float = 2.06
    """The shape of the gamma distribution of the experts' popularity. A large one is even routing."""
    block_us: float = 11.1
    """The small kernels of one block of attention or MLP."""
    routing_us: float = 27.0
    """What a block of experts adds to that."""
    eager_block_us: float = 344.0
    """The host's time to launch a block that no CUDA graph holds."""
    activation_passes: float = 7.62
    """The times that a block reads or writes a token's hidden state."""
    sequence_us: float = 11.6
    """Scheduling and sampling, for each sequence of a step."""
    link_us: float = 8.1
    """An all-reduce's latency over NVLink, for each doubling of its GPUs."""
    link_bandwidth: float = 0.243
    """The share of NVLink's bandwidth that it reaches."""
    pcie_us: float = 39.3
    pcie_bandwidth: float = 0.153
    """The same two over PCIe."""
    request_ms: float = 6.29
    """A request's way through the API server."""
    prompt_token_us: float = 2.41
    """Tokenizing."""
    steps_waited: float = 0.79
    """The steps that are under way, or already scheduled, when a request arrives."""


FITTED = Efficiencies()
