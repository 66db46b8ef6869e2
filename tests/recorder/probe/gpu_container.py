"""What each release of Megatron-LM finds installed around it, on an H100."""

from __future__ import annotations

from dataclasses import dataclass

from probe import device, engine
from probe.device import torch
from probe.stand_ins import Packages, module, nothing, returning, stand_in


@dataclass(frozen=True)
class Container:
    transformer_engine: str
    torch: str
    # Beyond EVERYWHERE.
    packages: str
    emerging_optimizers: str = "0.1.0"


EVERYWHERE = """transformer_engine transformer_engine_torch apex amp_C fused_weight_gradient_mlp_cuda
    scaled_masked_softmax_cuda scaled_upper_triang_masked_softmax_cuda scaled_softmax_cuda
    generic_scaled_masked_softmax_cuda triton flash_attn modelopt transformers sentencepiece tiktoken PIL mamba_ssm
    causal_conv1d """
VERSIONS = {"triton": "3.3.0", "flash_attn": "2.7.4", "modelopt": "0.45.0", "mamba_ssm": "2.2.6",
            "causal_conv1d": "1.5.3"}
SINCE_0_16 = "deep_ep emerging_optimizers fla "
CONTAINERS = {
    "megatron@0.12.1": Container("2.2.0", "2.7.0a0", "grouped_gemm"),
    "megatron@0.13.1": Container("2.5.0", "2.8.0a0", "grouped_gemm"),
    "megatron@0.14.0": Container("2.7.0", "2.8.0a0", "grouped_gemm"),
    "megatron@0.15.3": Container("2.9.0", "2.9.0a0", "grouped_gemm deep_ep"),
    "megatron@0.16.1": Container("2.12.0", "2.10.0a0", SINCE_0_16 + "grouped_gemm"),
    "megatron@0.17.1": Container("2.14.1", "2.11.0a0", SINCE_0_16),
    "megatron@0.18.2": Container("2.16.0", "2.12.0a0", SINCE_0_16 + "fast_hadamard_transform", "0.2.0"),
    "megatron@0.19.0": Container("2.17.1", "2.13.0a0", SINCE_0_16 + "fast_hadamard_transform", "0.2.0"),
}


def install(stack: str) -> Container:
    if stack not in CONTAINERS:
        raise ValueError(f"{stack} needs a row of CONTAINERS, in {__file__}")
    container = CONTAINERS[stack]
    device.install("NVIDIA H100 80GB HBM3", 80)
    torch.compile = lambda function=None, **options: function or (lambda later: later)
    torch.manual_seed = torch.use_deterministic_algorithms = nothing
    torch.nn.Module.half = torch.nn.Module.bfloat16 = lambda self: self
    torch.distributed.TCPStore = stand_in("TCPStore")
    vars(torch.cuda).update(
        {name: stand_in(f"torch.cuda.{name}")
         for name in ("Stream", "Event", "CUDAGraph", "stream", "current_stream", "default_stream")},
        **dict.fromkeys(["manual_seed", "manual_seed_all", "set_stream", "graph_pool_handle"], nothing),
        is_current_stream_capturing=returning(False))

    Packages((EVERYWHERE + container.packages).split(), stand_in).install()
    for name, version in {**VERSIONS, "transformer_engine": container.transformer_engine}.items():
        module(name).__version__ = version
    metadata = module("importlib.metadata")
    installed = metadata.version
    pinned = {"transformer-engine": container.transformer_engine, "emerging-optimizers": container.emerging_optimizers}
    metadata.version = lambda name: pinned.get(name.replace("_", "-")) or installed(name)
    engine.install()
    return container
