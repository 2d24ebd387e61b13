"""Ollama's launch description."""

import re
from typing import Any

from inferstack.engines.launch import Launch, engine_env
from inferstack.plan.values import DeploymentPlan

_PRECISION_IN_TAG = re.compile(r"[-:](fp16|f16|bf16|fp32|q\d_\w+)$", re.IGNORECASE)
_LEVELS = {
    "fp16": "F16",
    "float16": "F16",
    "half": "F16",
    "bfloat16": "BF16",
    "fp32": "F32",
    "float32": "F32",
}


def ollama_launch(plan: DeploymentPlan) -> Launch:
    return Launch(("ollama", "serve"), engine_env(plan))


def ollama_recipe(plan: DeploymentPlan) -> dict[str, Any]:
    """What to create from the model's weights, and the precision that it must turn out to have."""
    spec, options = plan.spec, plan.spec.ollama
    in_tag = _PRECISION_IN_TAG.search(plan.model.location) if plan.model.kind == "ollama" else None
    wanted = spec.quantization or (spec.dtype if spec.dtype != "auto" else in_tag and in_tag[1])
    level = _LEVELS.get(wanted.lower(), wanted.upper()) if wanted else None
    create = {
        "model": plan.served_name,
        "system": options.system,
        "template": options.template,
        "parameters": {**options.model_dump(mode="json")["parameters"], "num_ctx": plan.max_model_len},
    }
    return {"create": {key: value for key, value in create.items() if value}, "quantizationLevel": level}
