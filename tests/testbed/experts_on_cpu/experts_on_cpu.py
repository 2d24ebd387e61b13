"""A vLLM plugin for tests: put this folder on PYTHONPATH and ranks on CPUs can share their experts.

The CPU build lacks the two collectives of uneven size, and its kernel takes every expert to be its own.
"""

import inspect

import torch
from torch import distributed


def _all_gatherv(self, tensors, dim=0, sizes=None):
    if isinstance(tensors, list):
        return [_all_gatherv(self, each, dim, sizes) for each in tensors]
    sizes = sizes or [len(tensors)] * self.world_size
    padded = tensors.new_zeros((max(sizes), *tensors.shape[1:]))
    padded[: len(tensors)] = tensors
    parts = [torch.empty_like(padded) for _ in sizes]
    distributed.all_gather(parts, padded, group=self.device_group)
    return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])


def _reduce_scatterv(self, tensor, dim=0, sizes=None):
    total = tensor.float()
    distributed.all_reduce(total, group=self.device_group)
    return total.split(sizes or len(tensor) // self.world_size)[self.rank_in_group].to(tensor.dtype)


def _with_own_experts(apply):
    signature = inspect.signature(apply)

    def applied(*arguments, **keywords):
        given = signature.bind(*arguments, **keywords).arguments
        if given["expert_map"] is not None:
            own = given["expert_map"][given["topk_ids"].long()]
            given["topk_weights"] = given["topk_weights"] * (own >= 0)
            given["topk_ids"] = own.clamp(min=0).to(given["topk_ids"].dtype)
        return apply(**given)

    applied.knows_own_experts = True
    return applied


def register():
    from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator
    from vllm.model_executor.layers.fused_moe.experts.cpu_moe import CPUUnquantizedExperts as Experts

    CpuCommunicator.all_gatherv, CpuCommunicator.reduce_scatterv = _all_gatherv, _reduce_scatterv
    if not hasattr(Experts.apply, "knows_own_experts"):  # a forked process loads its plugins again
        Experts.apply = _with_own_experts(Experts.apply)
