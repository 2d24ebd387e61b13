"""Writes a tiny model with random weights: `write_tiny_model.py TOKENIZER_FOLDER CONFIG_JSON FOLDER`.

It runs in vLLM's own Python.
"""

import json
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for it in messages %}<|im_start|>{{ it.role }}\n{{ it.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def main(tokenizer_folder, config_json, folder):
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder, chat_template=TEMPLATE)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        **json.loads(config_json), vocab_size=49216, eos_token_id=tokenizer.eos_token_id
    )
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
