"""A model's longest context, and the size of its rotary tables."""

from typing import NamedTuple

from inferstack.plan.models.attention import head_size
from inferstack.plan.models.keys import Keys

_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "seq_length", "max_sequence_length", "max_seq_len")
# These kinds of scaling leave `max_position_embeddings` as the limit.
_ALREADY_SCALED = ("llama3", "longrope", "su", "default", "mrope", "proportional")


class ContextLength(NamedTuple):
    limit: int
    rotary_rows: int
    default: int | None = None
    unscaled_limit: int | None = None


def context(model_type: str, keys: Keys) -> ContextLength:
    lengths = [*filter(None, map(keys.count, (*_LENGTH_KEYS, "max_target_positions")))]
    limit, rope = keys.size("model_max_length", min(lengths, default=2048)), _rope(keys)
    kind, factor = rope.get("rope_type") or rope.get("type") or "default", rope.get("factor") or 1
    original = (keys | rope.config).size("original_max_position_embeddings", limit)
    if model_type.startswith("gemma3"):  # its windowed layers have a table of their own
        return ContextLength(limit, int(limit * factor) + limit)
    if "mrope_section" in rope.config and kind != "yarn":  # with room for the positions of video frames
        return ContextLength(limit, 4 * limit)
    if kind in _ALREADY_SCALED:
        return ContextLength(limit, limit, default=original if kind in ("longrope", "su") else None)
    scaled = int((original if "yarn" in kind else limit) * factor)
    return ContextLength(
        max(limit, scaled), scaled, None, limit if "yarn" in kind and scaled > limit else None
    )


def rotary_width(keys: Keys) -> int:
    """The values for each position, in all tables together."""
    if keys.get("no_rope") or keys.get("position_embedding_type") == "nope":
        return 0
    if width := keys.count("qk_rope_head_dim") or keys.count("rotary_dim"):
        # DeepSeek V4 has a second table for its compressed layers, and keeps both in float32.
        return width * (4 if keys.get("compress_ratios") else 1)
    if global_size := keys.count("global_head_dim"):
        return head_size(keys) + global_size
    share = _rope(keys).get("partial_rotary_factor") or keys.get("partial_rotary_factor") or 1
    return int(head_size(keys) * min(share, 1))


def _rope(keys: Keys) -> Keys:
    described = keys.get("rope") or {}
    return Keys(described.get("full_attention") or described)
