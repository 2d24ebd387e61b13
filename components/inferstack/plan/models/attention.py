"""The blocks of attention: by heads, latent, and DeepSeek V4's compressed one."""

from inferstack.plan.models.keys import Keys
from inferstack.plan.models.layers import Axis, Layer, Tensor, TokenCache, by_heads, whole

_INDEXER_BLOCK_TOKENS = 64
_SCALE_BYTES = 4
# DeepSeek V4: 448 FP8 values, 64 bfloat16 ones and their scales.
_COMPRESSED_ENTRY_BYTES = 584
_COMPRESSED_BLOCK_TOKENS = 256
_OVERLAPPING_RATIO = 4


def attention(keys: Keys) -> Layer:
    if "compress_ratios" in keys.config and keys.get("o_groups"):
        return _compressed(keys)
    return _latent(keys) if keys.get("kv_lora_rank") else _by_heads(keys)


def head_size(keys: Keys) -> int:
    return keys.size("head_size", keys.size("hidden") // keys.size("heads"))


def _matrix(names: str, inputs: Axis, *outputs: Axis) -> Tensor:
    blocks = ("self_attn", "attn", "attention", "mixer")
    return Tensor(outputs, inputs, "attention", tuple(f"{b}.{n}" for b in blocks for n in names.split()))


def _query_heads(keys: Keys, size: int) -> Axis:
    return by_heads(keys.size("heads"), size, "attention heads")


def _by_heads(keys: Keys) -> Layer:
    hidden, size = Axis(keys.size("hidden")), head_size(keys)
    value_size = keys.size("v_head_dim", size)
    kv_heads = keys.size("kv_heads", 1 if keys.get("multi_query") else keys.size("heads"))
    cached = by_heads(kv_heads, size + value_size, "KV heads", copied=True)
    outputs = [_query_heads(keys, size * (2 if keys.get("gated_attention") else 1))]
    outputs += [] if keys.get("borrows_cache") else [cached]
    caches = [TokenCache(cached, window=keys.count("span"), chunked=bool(keys.get("chunked")))]
    if keys.get("indexed") and (index_size := keys.count("sparse_attention_config.sparse_index_dim")):
        index_heads = keys.size("sparse_attention_config.sparse_num_index_heads")
        block = keys.size("sparse_attention_config.sparse_block_size")
        outputs += [by_heads(index_heads, index_size, "index heads", copied=True), Axis(index_size)]
        caches.append(TokenCache(Axis(index_size), "index", entry_bytes=2 * index_size, block_tokens=block))
    tensors = (
        _matrix("q_proj qkv_proj", hidden, *outputs),
        _matrix("o_proj out_proj", _query_heads(keys, value_size), hidden),
    )
    return Layer(tensors, () if keys.get("encoder") or keys.get("borrows_cache") else tuple(caches))


def _latent(keys: Keys) -> Layer:
    hidden, rank, query_rank = Axis(keys.size("hidden")), keys.size("kv_lora_rank"), keys.count("q_lora_rank")
    plain, rope, value = (
        keys.size("qk_nope_head_dim"),
        keys.count("qk_rope_head_dim"),
        keys.size("v_head_dim"),
    )
    expansion = _matrix("kv_b_proj", Axis(rank), _query_heads(keys, plain + value))
    tensors = [
        _matrix("kv_a_proj_with_mqa", hidden, Axis(query_rank + rank + rope)),
        _matrix(
            "q_b_proj" if query_rank else "q_proj",
            Axis(query_rank) if query_rank else hidden,
            _query_heads(keys, plain + rope),
        ),
        expansion,
        _matrix("o_proj", _query_heads(keys, value), hidden),
    ]
    if keys.get("gated_attention"):
        tensors.append(_matrix("g_proj", hidden, _query_heads(keys, value)))
    sparse = bool(keys.get("index_topk"))
    cache = TokenCache(Axis(rank + rope), "sparse" if sparse else "latent", keys.count("span"))
    layer = Layer(tuple(tensors), (cache,), expansion=expansion)
    if sparse and keys.get("indexed"):
        layer += _indexer(keys, _INDEXER_BLOCK_TOKENS) + Layer(
            (whole(keys.size("index_head_dim"), hidden.size),)
        )
    return layer


def _indexer(keys: Keys, block_tokens: int, tokens_per_entry: int = 1) -> Layer:
    """It picks the tokens to attend to, and is whole on every GPU. Its keys are cached in FP8."""
    heads, size, hidden = keys.size("index_n_heads"), keys.size("index_head_dim"), keys.size("hidden")
    queries = _matrix("indexer.wq_b", Axis(keys.size("q_lora_rank", hidden)), Axis(heads * size))
    cache = TokenCache(Axis(size), "index", 0, False, size + _SCALE_BYTES, tokens_per_entry, block_tokens)
    return Layer((queries, whole(heads, hidden)), (cache,))


def _compressed(keys: Keys) -> Layer:
    """A short window of every token, and one entry for each run of older ones."""
    hidden, size, ratio = keys.size("hidden"), keys.size("head_size"), keys.count("compress_ratios")
    query_rank, groups = keys.size("q_lora_rank"), keys.size("o_groups")
    grouped = by_heads(groups, keys.size("o_lora_rank"), "output groups")
    streams = keys.count("hc_mult")
    tensors = (
        _matrix("wq_a", Axis(hidden), Axis(query_rank + size)),
        _matrix("wq_b", Axis(query_rank), _query_heads(keys, size)),
        _matrix("wo_a", Axis(keys.size("heads") * size // groups), grouped),
        _matrix("wo_b", grouped, Axis(hidden)),
        whole(2 * (2 + streams) * streams, streams * hidden, float32=True),
    )
    entry = TokenCache(Axis(size), "compressed", entry_bytes=_COMPRESSED_ENTRY_BYTES)
    layer = Layer(tensors, (entry._replace(window=keys.size("window"), block_tokens=_INDEXER_BLOCK_TOKENS),))
    if ratio > 1:
        older = entry._replace(tokens_per_entry=ratio, block_tokens=_COMPRESSED_BLOCK_TOKENS)
        layer += Layer(caches=(older,)) + _compressor(hidden, size, ratio)
    if ratio == _OVERLAPPING_RATIO:
        layer += _indexer(keys, _COMPRESSED_BLOCK_TOKENS, ratio)
        layer += _compressor(hidden, keys.size("index_head_dim"), ratio)
    return layer


def _compressor(hidden: int, size: int, ratio: int) -> Layer:
    """It keeps, in float32, the values and scores of the tokens that it has yet to merge."""
    overlap = 2 if ratio == _OVERLAPPING_RATIO else 1
    width = 2 * overlap * size
    pending = TokenCache(
        Axis(width), "compressed", overlap * ratio, entry_bytes=4 * width, block_tokens=8 // overlap
    )
    return Layer((whole(width, hidden),), (pending,))
