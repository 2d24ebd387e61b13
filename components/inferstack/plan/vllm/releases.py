"""The vLLM releases at which something that the planner models changed, read from their source."""

OLDEST = (0, 5, 3)
"""`vllm serve` with pipeline parallelism."""
V1_ENGINE = (0, 8)
BLACKWELL_IMAGE = (0, 9)
BLOCK_FP8_ON_AMPERE = (0, 9)
FLOAT16_FALLBACK = (0, 9)
"""`dtype: auto` falls back where the GPU lacks bfloat16."""
SMALL_A100_BATCH = (0, 9)
FLOAT16_CHECKED = (0, 9, 1)
CONTEXT_OUTSIDE_BUDGET = (0, 9, 1)
HYBRID_CACHE = (0, 9, 1)
V0_REMOVED = (0, 11)
NCCL_START_OUTSIDE_BUDGET = (0, 11)
NATIVE_MULTI_NODE = (0, 11, 1)
KEPT_EXPERT_WORKSPACE = (0, 13)
FP8_ON_TURING = (0, 14)
HYBRID_CHUNKED_CACHE = (0, 16)
CACHE_DTYPE_FROM_CHECKPOINT = (0, 16)
STRICT_CONFIGS = (0, 16)
"""A key that a JSON flag does not have is an error."""
UNSORTED_SAMPLER = (0, 17)
UTILIZATION_92 = (0, 20)
GRAPHS_IN_BUDGET = (0, 20)
STATE_SLOTS_CHECKED = (0, 20)
"""With whole CUDA graphs, every sequence of a step needs a block for its recurrent state."""
LAST_FOR_VOLTA = (0, 19, 1)
TOKENS_FROM_CONCURRENCY = (0, 21)
"""The logged cache size becomes concurrency x length. It differs only for windowed models."""
BATCH_HOLDS_AN_ITEM = (0, 22)
"""The default batch grows to hold an image or video that cannot be split."""
SECOND_RUNNER_FOR_DENSE = (0, 25)
"""It profiles sampling with the logits alone, and at first leaves CUDA graphs out of the budget."""
WINDOWS_HOLD_EVERY_STEP = (0, 26)
BUFFERS_IN_BUDGET = (0, 27)
LARGE_B200_BATCH = (0, 28)
FILE_STORE = (0, 28)
"""The processes of one node meet through a file, and open no port for that."""
HYBRID_PREFIX_CACHING = (0, 28)
"""On by default, so a request holds two recurrent states."""
SECOND_RUNNER_FOR_ALL = (0, 29)
"""It counts CUDA graphs too."""
FINER_EXPERT_BLOCKS = (0, 29)
"""The FP8 blocks of routed experts are cut to fit a GPU's slice, down to 32."""
DRAFT_ON_ONE_STAGE = (0, 30)
AUTO_IS_FP8 = (0, 30)
"""For DeepSeek V4's cache."""
UNSCALED_YARN_LIMIT = (0, 30)
"""YaRN's factor no longer raises the context limit above `max_position_embeddings`."""
GLM_CACHE_IS_FP8 = (0, 32)
"""By default, for its sparse attention on Blackwell."""
STATE_CHECKPOINTS = (0, 33)
"""With prefix caching, a request holds a third recurrent state."""
SMALL_GB10_BATCH = (0, 33)
MEASURED_CACHE = (0, 34)
"""The cache takes what is free after a warm-up, unless gpu-memory-utilization is given."""
NEWEST_READ = (0, 35)


def text(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
