"""Builds models in real vLLM on torch's meta device, with no weights, and writes what each one holds.

    build_on_meta.py OUTPUT_FOLDER MODEL_FOLDER...

It runs in vLLM's own Python. No kernel is ever called, so the checks that ask whether this CPU has one are
answered with yes.
"""

import contextlib
import importlib.abc
import importlib.machinery
import json
import os
import sys
import traceback
import types
from pathlib import Path
from unittest import mock

os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", VLLM_LOGGING_LEVEL="ERROR")
os.environ.update(TRANSFORMERS_VERBOSITY="error")
os.environ.update(GLOO_SOCKET_IFNAME="lo", VLLM_HOST_IP="127.0.0.1", OMP_NUM_THREADS="1")

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.kernels import linear
from vllm.model_executor.layers.fused_moe import FusedMoEConfig, modular_kernel
from vllm.model_executor.layers.quantization import mxfp4
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.platforms import PlatformEnum, current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.worker.workspace import init_workspace_manager

_YES = staticmethod(lambda *_, **__: (True, None))


class _Despite(contextlib.suppress, contextlib.ContextDecorator):
    pass


class _Anything(types.ModuleType):
    __path__ = ()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return mock.MagicMock(name=name)


class _AbsentLibraries(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Image and GPU libraries that model files import, and that building a model does not use."""

    def find_spec(self, name, path, target=None):
        absent = (
            name.partition(".")[0] in ("torchvision", "cuda", "cutlass", "quack") or "vllm_flash_attn" in name
        )
        return importlib.machinery.ModuleSpec(name, self) if absent else None

    def create_module(self, spec):
        return _Anything(spec.name)

    def exec_module(self, module):
        pass


def _allow_every_kernel():
    platform = type(current_platform)
    choose = platform.get_attn_backend_cls

    def attention_backend(selected, attn_selector_config, **more):
        if attn_selector_config.use_sparse:
            return "vllm.v1.attention.backends.mla.flashmla_sparse.FlashMLASparseBackend"
        return choose(selected, attn_selector_config, **more)

    platform.get_attn_backend_cls = staticmethod(attention_backend)
    platform.verify_quantization = staticmethod(lambda method: None)
    modular_kernel.FusedMoEExperts.is_supported_config = _YES
    for name, value in vars(linear).items():
        if name.startswith("_POSSIBLE_"):
            value[PlatformEnum.CPU] = value.get(PlatformEnum.CPU) or value[PlatformEnum.CUDA]
        elif isinstance(value, type) and hasattr(value, "can_implement"):
            value.is_supported = value.can_implement = _YES
    FusedMoEConfig.__post_init__ = _Despite(NotImplementedError)(FusedMoEConfig.__post_init__)
    # How far the experts are padded depends on the kernel, and so on the card.
    mxfp4.mxfp4_round_up_hidden_size_and_intermediate_size = lambda _, hidden, width, *__, **___: (
        hidden,
        width,
    )
    registry._run_in_subprocess = lambda inspect: inspect()
    torch.nn.Module.to = lambda module, *_, **__: module
    torch.accelerator.empty_cache = lambda: None
    torch.cuda.Stream = torch.cuda.Event = mock.MagicMock


def build(folder, rendezvous):
    config = EngineArgs(
        model=str(folder),
        skip_tokenizer_init=True,
        load_format="dummy",
        enforce_eager=True,
        enable_prefix_caching=False,
        allow_deprecated_quantization=True,
        max_model_len=512,
        mamba_ssm_cache_dtype="float32",
    ).create_engine_config()
    with set_current_vllm_config(config):
        init_distributed_environment(1, 0, f"file://{rendezvous}", 0, "gloo")
        initialize_model_parallel(1, 1)
        init_workspace_manager(torch.device("meta"))
        with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"):
            model = initialize_model(config)
        layers = config.compilation_config.static_forward_context.items()
        layers = [(name, it) for name, it in layers if not getattr(it, "kv_sharing_target_layer_name", None)]
        specs = {
            name: it.get_kv_cache_spec(config) for name, it in layers if hasattr(it, "get_kv_cache_spec")
        }
    return {
        "tensors": {
            name: [list(tensor.shape), tensor.element_size()] for name, tensor in model.named_parameters()
        },
        "caches": {name: _cache(spec) for name, spec in specs.items() if spec},
    }


def _cache(spec):
    return {
        "kind": type(spec).__name__,
        "block": spec.block_size,
        "page": spec.real_page_size_bytes,
        "window": getattr(spec, "sliding_window", None) or getattr(spec, "attention_chunk_size", None),
    }


def main(output, *folders):
    sys.meta_path.insert(0, _AbsentLibraries())
    _allow_every_kernel()
    for folder in map(Path, folders):
        # A process for each, because vLLM keeps its groups and layers in globals.
        if os.fork():
            os.wait()
            continue
        try:
            result = build(folder, Path(output, f"{folder.name}.rendezvous"))
        except Exception:
            result = {"error": traceback.format_exc()}
        Path(output, f"{folder.name}.json").write_text(json.dumps(result))
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
