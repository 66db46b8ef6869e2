"""Where the parameters of one rank lie in the whole model, whatever the layout and the implementation of the layers."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Share = tuple[int, int]
"""Which of how many equal parts."""

_WHOLE = (0, 1)
_SYNONYMS = {
    r"^.*\bmodule\.|^base_model\.model\.|base_layer\.": "",
    r"self_attention\.linear_qkv\.layer_norm_": "input_layernorm.",
    r"mlp\.linear_fc1\.layer_norm_": "pre_mlp_layernorm.",
    r"linear_(q|kv)_up_proj\.layer_norm_": r"\1_layernorm.",
    r"experts\.(linear_fc\d\.(?:weight|bias))(\d+)$": r"experts.local_experts.\2.\1",
}


@dataclass(frozen=True)
class Piece:
    name: str
    """As in a model of local layers and separate experts on one device."""
    values: Tensor
    """A view of the parameter."""
    shape: tuple[int, ...]
    """Of the whole parameter."""
    index: tuple[Tensor, ...]
    """Selects `values` from the whole parameter."""


def _piece(name: str, values: Tensor, rows: Share, columns: Share, gated: bool) -> Piece:
    """A gated layer's rows are two halves, and each half is shared out."""
    axes, shape = [], []
    for axis, size in enumerate(values.shape):
        part, parts = (rows, columns, _WHOLE)[min(axis, 2)]
        halves = 2 if gated and axis == 0 and re.search(r"linear_fc1\.(weight|bias)$", name) else 1
        axes.append(torch.arange(size * parts).view(halves, parts, -1)[:, part].flatten())
        shape.append(size * parts)
    return Piece(name, values, tuple(shape), torch.meshgrid(*axes, indexing="ij") if axes else ())


def _shares(module: Any, linear: Share) -> tuple[Share, Share]:
    """Of the rows and the columns of a module's parameters. `linear` is the share of a parallel linear layer."""
    def on_grid(axis: Any) -> Share:
        return axis.get_comm_rank(), axis.get_comm_group_world_size()

    if hasattr(module, "ag_comm_intf"):
        return on_grid(module.ag_comm_intf), on_grid(module.rs_comm_intf)
    if hasattr(module, "last_dim_split_comm_intf"):
        return on_grid(module.last_dim_split_comm_intf), _WHOLE
    classes = " ".join(it.__name__ for it in type(module).__mro__)
    return linear if re.search("Column|VocabParallel", classes) else _WHOLE, linear if "Row" in classes else _WHOLE


def _whole_name(local_name: str, model: Any, args: Any, stage: int) -> str:
    name = local_name
    for pattern, plain in _SYNONYMS.items():
        name = re.sub(pattern, plain, name)
    if name == "output_layer.weight" and not args.untie_embeddings_and_output_weights:
        return "embedding.word_embeddings.weight"
    if layer := re.match(r".*decoder\.layers\.(\d+)", local_name):
        number = model.get_submodule(layer[0]).layer_number - 1
        if offsets := getattr(model.config, "layer_offset", None):  # --num-layer-list numbers layers as if split evenly
            number = offsets[stage] + int(layer[1])
        number -= sum(empty < number for empty in getattr(args, "noop_layers", None) or ())
        name = re.sub(r"(?<=decoder\.layers\.)\d+", str(number), name)
    return name


def _of_experts(name: str, values: Tensor, owner: Any, rank: int) -> Iterator[Piece]:
    """Experts are split by a size of their own, which some features override, so it is told from their width."""
    config, numbers = owner.config, owner.local_expert_indices
    prefix, _, rest = name.partition(".experts.")
    if rest == "weight1":
        stack = values.view(len(numbers), config.hidden_size, -1)
        parts = [(number, "linear_fc1.weight", it.T) for number, it in zip(numbers, stack)]
    elif rest == "weight2":
        stack = values.view(len(numbers), -1, config.hidden_size)
        parts = [(number, "linear_fc2.weight", it.T) for number, it in zip(numbers, stack)]
    else:
        _, local, leaf = rest.split(".", 2)
        parts = [(numbers[int(local)], leaf, values)]
    for number, leaf, part in parts:
        is_first, gated = leaf.startswith("linear_fc1"), config.gated_linear_unit
        width = len(part) // (1 + gated) if is_first else part.shape[-1]
        ranks = max(1, config.moe_ffn_hidden_size // width)
        share = rank % ranks, ranks
        rows, columns = (share, _WHOLE) if is_first else (_WHOLE, share)
        yield _piece(f"{prefix}.experts.{number}.{leaf}", part, rows, columns, gated)


def pieces_of(model: Any) -> Iterator[Piece]:
    """`model` is one of a rank's model chunks."""
    state = importlib.import_module("megatron.core.parallel_state")
    args = importlib.import_module("megatron.training").get_args()
    linear = state.get_tensor_model_parallel_rank(), state.get_tensor_model_parallel_world_size()
    for local_name, parameter in model.named_parameters():
        name, values = _whole_name(local_name, model, args, state.get_pipeline_model_parallel_rank()), parameter.data
        if not values.numel() or not values.is_floating_point():
            continue
        if ".experts." in name:
            owner = model.get_submodule(local_name.partition(".experts.")[0])
            yield from _of_experts(name, values, owner, state.get_expert_tensor_parallel_rank())
        else:
            path, _, leaf = local_name.rpartition(".")
            shares = (_WHOLE, _WHOLE) if leaf.startswith("layer_norm") else _shares(model.get_submodule(path), linear)
            yield _piece(name, values, *shares, model.config.gated_linear_unit)
