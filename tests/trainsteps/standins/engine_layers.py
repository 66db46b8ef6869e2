"""Transformer Engine's linear layers and norms."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .errors import NoStandIn
from .placeholders import always, nothing

Transfer = Callable[[Tensor, Any], Tensor]


def _same(x: Tensor, group: Any) -> Tensor:
    return x.view_as(x)


def _summed(x: Tensor, group: Any) -> Tensor:
    x = x.clone()
    group.allreduce([x])
    return x


def gathered(x: Tensor, group: Any) -> Tensor:
    whole = x.new_empty(len(x) * group.size(), *x.shape[1:])
    group._allgather_base(whole, x)
    return whole


def scattered(x: Tensor, group: Any) -> Tensor:
    part = x.new_empty(len(x) // group.size(), *x.shape[1:])
    group._reduce_scatter_base(part, x)
    return part


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any, there: Transfer, back: Transfer) -> Tensor:
        ctx.group, ctx.back = group, back
        return there(x, group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.back(gradient, ctx.group), None, None, None


class Base(nn.Module):
    """Weight gradients are never put off, so backward_dw has nothing left to do."""

    fp8 = fp8_calibration = primary_weights_in_fp8 = save_original_input = False
    single_grouped_weight = single_grouped_bias = False
    fp8_meta = {"fp8_checkpoint": False}
    init_fp8_metadata = set_extra_state = backward_dw = nothing
    need_backward_dw = always(False)

    def get_extra_state(self) -> Tensor:
        is_pickled = sys.modules["transformer_engine"].__version__.startswith("2.2.")
        return torch.tensor(list(pickle.dumps(None) if is_pickled else b""), dtype=torch.uint8)

    def _add(self, name: str, shape: tuple[int, ...], fill: Callable[[Tensor], Any], options: dict[str, Any],
             **attributes: Any) -> None:
        value = nn.Parameter(torch.zeros(shape, dtype=options["params_dtype"], device=options.get("device")))
        tracker, stream = options.get("get_rng_state_tracker"), options.get("rng_tracker_name")
        with tracker().fork(*[stream] if stream else []) if tracker else contextlib.nullcontext():
            fill(value)
        vars(value).update(attributes)
        self.register_parameter(name, value)

    def _add_norm(self, prefix: str, size: int, kind: str, options: dict[str, Any]) -> None:
        self.eps, self.centered, self.kind = options["eps"], options["zero_centered_gamma"], kind
        shared, fill = options["sequence_parallel"], nothing if self.centered else nn.init.ones_
        self._add(f"{prefix}weight", (size,), fill, options, sequence_parallel=shared)
        if kind == "LayerNorm":
            self._add(f"{prefix}bias", (size,), nothing, options, sequence_parallel=shared)

    def _normalize(self, prefix: str, x: Tensor) -> Tensor:
        weight = getattr(self, f"{prefix}weight").float() + self.centered
        if self.kind == "RMSNorm":
            return F.rms_norm(x.float(), weight.shape, weight, self.eps).to(x.dtype)
        bias = getattr(self, f"{prefix}bias").float()
        return F.layer_norm(x.float(), weight.shape, weight, bias, self.eps).to(x.dtype)


class LayerNorm(Base):
    def __init__(self, normalized_shape: int = 0, hidden_size: int = 0, **options: Any) -> None:
        super().__init__()
        self._add_norm("", normalized_shape or hidden_size, type(self).__name__, options)

    def forward(self, x: Tensor) -> Tensor:
        return self._normalize("", x)


class RMSNorm(LayerNorm):
    pass


class Linear(Base):
    def __init__(self, in_features: int, out_features: int, num_gemms: int | None = None, **options: Any) -> None:
        super().__init__()
        self.num_gemms, self.parallel_mode = num_gemms, options["parallel_mode"]
        self.tp_group, self.tp_size = options["tp_group"], options["tp_size"]
        self.use_bias, self.return_bias = options["bias"], options["return_bias"]
        self.sequence_parallel = options["sequence_parallel"] and self.tp_size > 1
        shape, axis = [out_features, in_features], int(self.parallel_mode == "row")
        if self.parallel_mode:
            if shape[axis] % self.tp_size:
                raise NoStandIn(f"{shape[axis]} features on {self.tp_size} ranks")
            shape[axis] //= self.tp_size
        self.out_features, self.in_features = shape
        split = {"tensor_model_parallel": True, "partition_dim": axis, "partition_stride": 1}
        of_bias = {"column": split, "row": {"sequence_parallel": self.sequence_parallel}}.get(self.parallel_mode, {})
        for suffix in range(num_gemms) if num_gemms else [""]:
            self._add(f"weight{suffix}", tuple(shape), options["init_method"], options, **split)
            if self.use_bias:
                self._add(f"bias{suffix}", (shape[0],), nothing, options, **of_bias)
            else:
                setattr(self, f"bias{suffix}", torch.empty(0, dtype=options["params_dtype"]))

    def forward(self, x: Tensor, is_first_microbatch: bool | None = None) -> Any:
        spread, collect = (gathered, scattered) if self.sequence_parallel else (_same, _summed)
        if self.parallel_mode == "column" and self.tp_size > 1:
            x = Exchange.apply(x, self.tp_group, spread, collect)
        y = F.linear(x, self.weight)
        if self.parallel_mode == "row" and self.tp_size > 1:
            y = Exchange.apply(y, self.tp_group, collect, spread)
        if self.return_bias:
            return y, self.bias
        return y + self.bias if self.use_bias else y


class LayerNormLinear(Linear):
    def __init__(self, in_features: int, out_features: int, **options: Any) -> None:
        super().__init__(in_features, out_features, **options)
        self._add_norm("layer_norm_", in_features, options["normalization"], options)

    def forward(self, x: Tensor, is_first_microbatch: bool | None = None) -> Any:
        return super().forward(self._normalize("layer_norm_", x))


class GroupedLinear(Linear):
    def forward(self, x: Tensor, m_splits: list[int], **unused: Any) -> Any:  # type: ignore[override]
        if self.tp_size > 1:
            raise NoStandIn("a grouped linear layer that is split among ranks")
        biases = [getattr(self, f"bias{index}") for index in range(len(m_splits))]
        adds_bias = self.use_bias and not self.return_bias
        parts = enumerate(x.flatten(0, -2).split([int(size) for size in m_splits]))
        y = torch.cat([F.linear(part, getattr(self, f"weight{i}"), biases[i] if adds_bias else None)
                       for i, part in parts]).unflatten(0, x.shape[:-1])
        return (y, biases) if self.return_bias else y
