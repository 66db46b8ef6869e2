"""Gives a model weights that depend on their names alone, and measures how training changed them."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..case import Json
from .pieces import pieces_of

_SUMS = 32
_models: list[Any] = []


def _first_values(name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """No norm starts at 1 and no bias at 0, so a fault in either shows in the first step."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if len(shape) > 1:
        return (noise * shape[-1] ** -0.5).to(dtype)
    return (noise * 0.1 + name.endswith("weight")).to(dtype)


def fix() -> None:
    """Every release moves a new model chunk to the device before it makes buffers and master weights from it."""
    move = torch.nn.Module.cuda

    def hand_on(module: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(module, "pre_process") and module not in _models:
            _models.append(module)
            for piece in pieces_of(module):
                piece.values.copy_(_first_values(piece.name, piece.shape, piece.values.dtype)[piece.index])
        return move(module, *args, **kwargs)

    torch.nn.Module.cuda = hand_on


def save(path: Path) -> None:
    """FSDP has freed the weights by now, and then nothing is saved."""
    if all(it.data.untyped_storage().size() for model in _models for it in model.parameters()):
        pieces = (piece for model in _models for piece in pieces_of(model))
        torch.save([(it.name, it.values.clone(), it.shape, it.index) for it in pieces], path)


def changes(folder: Path) -> Json:
    """For each whole parameter: a few sums of its change with random signs, which keep distances, how far its copies
    on different ranks lie apart, and how much rounding to its type can move it."""
    firsts: dict[str, Tensor] = {}
    lasts: dict[str, Tensor] = {}
    drifts: dict[str, float] = {}
    for path in sorted(folder.glob("*.weights")):
        for name, values, shape, index in torch.load(path):
            if name not in firsts:
                firsts[name], lasts[name] = _first_values(name, shape, values.dtype), torch.full(shape, torch.nan)
            drifts[name] = max(drifts.get(name, 0), float((lasts[name][index] - values).nan_to_num().norm()))
            lasts[name][index] = values.float()
    summary = {}
    for name, first in firsts.items():
        change = ((lasts[name] - first) * _first_values(f"signs of {name}.", first.shape, first.dtype).sign()).flatten()
        summary[name] = {
            "sums": torch.zeros(_SUMS).index_add(0, torch.arange(len(change)) % _SUMS, change).tolist(),
            "drift": drifts[name],
            "rounding": float(first.float().norm()) * torch.finfo(first.dtype).eps,
        }
    return summary
