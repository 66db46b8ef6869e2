"""Transformer Engine's layers, as holders of parameters. They check nothing, so a model of them proves little."""

from __future__ import annotations

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from probe.device import torch
from probe.stand_ins import USED, module, nothing, returning

Module: Any = torch.nn.Module


def parameter(*shape: int) -> Any:
    return torch.nn.Parameter(torch.empty(*shape))


class Layer(Module):  # type: ignore[misc]
    def __init__(self, *args: object, **options: object) -> None:
        super().__init__()
        USED.add("transformer_engine.layer")

    def need_backward_dw(self) -> bool:
        return False


class LayerNorm(Module):  # type: ignore[misc]
    def __init__(self, normalized_shape: int = 0, *args: object, hidden_size: int = 0, **options: object) -> None:
        super().__init__()
        self.weight = parameter(normalized_shape or hidden_size)
        if not isinstance(self, RMSNorm):
            self.bias = parameter(normalized_shape or hidden_size)


class RMSNorm(LayerNorm):
    pass


class Linear(Layer):
    single_grouped_weight = single_grouped_bias = save_original_input = fp8 = primary_weights_in_fp8 = False

    def __init__(self, in_features: int, out_features: int, bias: bool = True, tp_size: int = 1,
                 parallel_mode: str | None = None, num_gemms: int | None = None, **options: object) -> None:
        super().__init__()
        self.tp_size, self.parallel_mode, self.use_bias, self.num_gemms = tp_size, parallel_mode, bias, num_gemms
        self.out_features = out_features // (tp_size if parallel_mode == "column" else 1)
        self.in_features = in_features // (tp_size if parallel_mode == "row" else 1)
        for suffix in [""] if num_gemms is None else map(str, range(num_gemms)):
            setattr(self, f"weight{suffix}", parameter(self.out_features, self.in_features))
            setattr(self, f"bias{suffix}", parameter(self.out_features) if bias else None)
        if "zero_centered_gamma" in options:
            self.norm = (RMSNorm if options.get("normalization") == "RMSNorm" else LayerNorm)(in_features)


class Tracker:
    reset = add = nothing
    get_states = returning({})
    fork = returning(nullcontext())

    def __init__(self, *args: object, **options: object) -> None:
        self.states_: dict[str, object] = {}


class FusedAdam:
    def __init__(self, params: object, master_weight_dtype: object = None, exp_avg_dtype: object = None,
                 exp_avg_sq_dtype: object = None, use_decoupled_grad: bool = False,
                 store_param_remainders: bool = False) -> None:
        """The optimizer's config looks for these names in the signature."""


def install() -> None:
    def part(name: str) -> Any:
        return module("transformer_engine.pytorch" + name)

    vars(part("")).update({name: type(name, (Linear,), {}) for name in ("Linear", "LayerNormLinear", "GroupedLinear")},
                          DotProductAttention=type("DotProductAttention", (Layer,), {}),
                          LayerNorm=LayerNorm, RMSNorm=RMSNorm)
    part(".optimizers").FusedAdam = FusedAdam
    part(".distributed").CudaRNGStatesTracker = Tracker
    part(".module.base").TransformerEngineBaseModule = Layer
    part(".cpu_offload").get_cpu_offload_context = returning((nullcontext(), None))
    off = returning(False)
    part(".fp8").FP8GlobalStateManager = part(".quantization").FP8GlobalStateManager = SimpleNamespace(
        is_fp8_enabled=off, is_fp8_calibration=off, with_fp8_parameters=off)
