"""The encoders of images and sound that stand before a language model."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from inferstack.plan.models.keys import Keys
from inferstack.plan.models.layers import Tower


class _Design(NamedTuple):
    projector: Callable[[int, int], int] = lambda tower, text: 4 * tower * (4 * tower + text)
    """Its parameters, from the two hidden sizes."""
    patches_per_token: int = 4
    largest_item_tokens: int = 0
    largest_image_tokens: int = 0
    gated: bool = False
    sharded: bool = True
    whole_items: bool = False


def _linear(tower: int, text: int) -> int:
    return tower * text


# By the start of the outer `model_type`.
_DESIGNS = {
    "qwen": _Design(largest_item_tokens=16384),
    "gemma3": _Design(_linear, 16, 256, whole_items=True),
    # Its largest item is a video: 32 frames of 78 tokens.
    "gemma4": _Design(_linear, 9, 2496, 280, gated=True, sharded=False),
    "llava": _Design(lambda tower, text: (tower + text) * text, 1),
    "llama4": _Design(lambda tower, text: 4096 * (4 * tower + 4096 + text)),
    "mistral3": _Design(lambda tower, text: 4 * tower * tower + (tower + text) * text, gated=True),
    "minimax_m3": _Design(lambda tower, text: (tower + 6 * text) * text),
}


def towers(outer: Keys, text: Keys) -> Iterator[Tower]:
    if vision := outer.get("vision"):
        model_type = str(outer.get("model_type"))
        design = next((it for start, it in _DESIGNS.items() if model_type.startswith(start)), _Design())
        whole_items = design.whole_items or text.get("use_bidirectional_attention") == "vision"
        yield _vision(Keys(vision), design._replace(whole_items=whole_items), text.size("hidden"))
    if audio := outer.get("audio"):
        yield _audio(Keys(audio), text.size("hidden"))
    elif outer.get("is_encoder_decoder"):
        yield _audio(outer, 0)


def _vision(keys: Keys, design: _Design, text_hidden: int) -> Tower:
    hidden = keys.count("embed_dim") or keys.count("vt_hidden_size") or keys.size("hidden", 1024)
    width = keys.count("vt_intermediate_size") or keys.size("intermediate_size", 4 * hidden)
    gated = design.gated or keys.get("hidden_act") == "silu" or keys.get("model_type") == "pixtral"
    block = hidden * (4 * keys.size("qkv_hidden_size", hidden) + (3 if gated else 2) * width)
    patch = keys.get("patch_size") if isinstance(keys.get("patch_size"), int) else 0
    positions = (
        keys.count("num_position_embeddings")
        or 2 * keys.count("position_embedding_size")
        or keys.count("init_pos_emb_height") * keys.count("init_pos_emb_width")
    )
    embedding = hidden * (3 * keys.size("temporal_patch_size", 1) * patch**2 + positions)
    projectors = (1 + len(keys.get("deepstack_visual_indexes") or ())) * design.projector(hidden, text_hidden)
    return Tower(
        keys.size("layers", 24) * block + embedding + projectors,
        hidden,
        width,
        "image",
        design.patches_per_token,
        design.largest_item_tokens,
        design.largest_image_tokens,
        design.sharded,
        design.whole_items,
    )


def _audio(keys: Keys, text_hidden: int) -> Tower:
    """A conformer has two MLPs and a convolution in each block, and Whisper's encoder has one MLP."""
    hidden = keys.size("hidden", 1024)
    width = keys.count("encoder_ffn_dim") or keys.size("mlp_width", 4 * hidden)
    layers = keys.count("encoder_layers") or keys.count("conf_num_hidden_layers") or keys.size("layers", 24)
    conformer = any("conv_kernel_size" in key for key in keys.config)
    block = hidden * (8 * hidden + 4 * width if conformer else 4 * hidden + 2 * width)
    return Tower(layers * block + hidden * text_hidden, hidden, width, "audio", sharded=not conformer)
