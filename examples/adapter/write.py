"""Writes the LoRA adapter beside this file, for SmolLM2-135M. It is random, and only changes the text."""

import json
import math
import random
import struct
from pathlib import Path

RANK, LAYERS, MODULE = 1, (28, 29), "down_proj"
SHAPES = {"lora_A": (RANK, 1536), "lora_B": (576, RANK)}


def write(folder: Path, shapes: dict[str, tuple[int, int]] = SHAPES) -> None:
    chance, header, data = random.Random(0), {}, b""
    for layer in LAYERS:
        for name, shape in shapes.items():
            values = struct.pack(
                f"<{math.prod(shape)}e", *(chance.gauss(0, 0.3) for _ in range(math.prod(shape)))
            )
            place = {"dtype": "F16", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
            header[f"base_model.model.model.layers.{layer}.mlp.{MODULE}.{name}.weight"] = place
            data += values
    text = json.dumps(header).encode()
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "r": RANK,
        "lora_alpha": RANK,
        "target_modules": [MODULE],
    }
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n")


if __name__ == "__main__":
    write(Path(__file__).parent)
