"""Reads a traceback or a log, and says what happened and whether it is upstream's doing."""

from __future__ import annotations

import math
import re
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..standins.errors import GUESSED, EndlessBackward, Mismatch, NoStandIn, Refused
from .trees import place_of

Result = dict[str, Any]

_HERE = str(Path(__file__).parents[1])
_STEPS = {
    "save_checkpoint": "save",
    "load_checkpoint": "load",
    "evaluate_and_print_results": "eval",
    "train_step": "step",
    "training_log": "log",
    "num_floating_point_operations": "log",
    "build_train_valid_test_data_iterators": "data",
    "get_model": "build",
    "setup_model_and_optimizer": "optimizer",
    "parse_args": "arguments",
    "validate_args": "arguments",
    "initialize_megatron": "start",
    "train": "step",
    "backward": "step",
    "pretrain": "start",
}
"""The step that a function stands for. The first that is on the stack wins."""

_NEEDS_A_DEVICE = re.compile(
    r"not implemented for '|'Missing'|NVIDIA|\bCUDA\b|CPU.* backend|\b(npu|NPU)\b|PrivateUse|accelerator device|"
    r"in this Generator|'torch._C' has no|not installed|[Pp]lease install"
)

_UNFAITHFUL = re.compile(r"/cpu_offloading/|/triton/")
"""These have to tell the device's tensors from the host's."""

_FREED = re.compile(r"storage of size 0\b|data is not allocated")
"""An operator that upstream gives such a tensor has nothing to read on a device either."""

_ASKS_FOR_DEVICE = re.compile(r"\.is_cuda|\.is_npu|\.device\.type")

_MIXED_TYPES = re.compile(r"same dtype|expected scalar type|mixed dtype|can't be cast")
"""The CPU's kernels refuse these as CUDA's do, but Ascend's convert."""


def locate(frames: Sequence[traceback.FrameSummary]) -> Result:
    inside = [frame for frame in frames if place_of(frame.filename)]
    # A patch's wrapper hides a function's name, but not the line that calls it.
    names = {name for frame in inside for name in (frame.name, *re.findall(r"(\w+)\(", frame.line or "")[:1])}
    while len(inside) > 1 and inside[-1].name == "wrapper" and "*args" in (inside[-1].line or ""):
        inside.pop()  # it only hands its arguments on
    sites = [f"{place_of(frame.filename)}:{frame.lineno}" for frame in inside]
    return {
        "step": next((step for name, step in _STEPS.items() if name in names), "script"),
        "upstream": sites[-1] if sites else None,
        "line": inside[-1].line if inside else None,
        "frames": sites[-6:],
    }


def _is_ours(error: BaseException, frames: Sequence[traceback.FrameSummary]) -> bool:
    if isinstance(error, (Mismatch, Refused)):
        return False
    if isinstance(error, (NoStandIn, MemoryError)):
        return True
    if isinstance(error, ImportError) and not (error.name or "").startswith(("megatron", "mindspeed")):
        return True
    owners = type(error.obj).__mro__ if isinstance(error, AttributeError) else ()
    if any(owner.__module__.startswith("trainsteps.") for owner in owners):
        return True
    if not isinstance(error, AssertionError) and _NEEDS_A_DEVICE.search(str(error)):
        return True
    if "torch_npu" in sys.modules and _MIXED_TYPES.search(str(error)):
        return True
    for frame in reversed(frames):
        if _UNFAITHFUL.search(frame.filename) or _ASKS_FOR_DEVICE.search(frame.line or ""):
            return True
        if place_of(frame.filename):
            return False
        # A function named hand_on only passes its arguments to PyTorch.
        if frame.filename.startswith(_HERE) and frame.name != "hand_on":
            return not (_FREED.search(str(error)) and frame.filename.endswith("/operators.py"))
    return True


def of_exception(error: BaseException) -> Result:
    frames = traceback.extract_tb(error.__traceback__)
    outcome = "hang" if isinstance(error, EndlessBackward) else "harness" if _is_ours(error, frames) else "crash"
    return {
        "outcome": outcome,
        **locate(frames),
        "exception": type(error).__name__,
        "message": str(error).strip()[-600:],
    }


def doubted(failure: Result, log: str) -> Result:
    """Takes the verdict back if a stand-in had to guess on the way."""
    for guess, symptoms in re.findall(f"({GUESSED} .*); it could cause (.*)", log):
        if re.search(symptoms, f"{failure.get('exception')}: {failure['message']}"):
            return failure | {"outcome": "harness", "message": f"{failure['message']} ({guess})"}
    return failure


def of_log(log: str) -> Result:
    """The figures that a finished job printed."""

    def numbers(pattern: str) -> list[float]:
        return [float(text) for text in re.findall(pattern + r" *([-+.\dE]+|nan|inf)", log, re.IGNORECASE)]

    def plain(values: list[float]) -> list[float | str]:
        return [value if math.isfinite(value) else str(value) for value in values]

    losses, evaluations = numbers(r"\| (?:lm )?loss:"), numbers(r"\| (?:lm )?loss value:")
    norms = numbers("grad norm:")
    return {
        "outcome": "ok",
        "iterations": len(re.findall(r"iteration +\d+/ *\d+ \|", log)),
        "losses": plain(losses),
        "evaluations": plain(evaluations),
        "gradient_norms": plain(norms),
        "learning_rates": numbers(r"\| learning rate:"),
        "finite": all(map(math.isfinite, losses + evaluations + norms)),
        "saved": "successfully saved" in log,
    }


def parse_dump(dump: str) -> list[traceback.FrameSummary]:
    """The frames of a faulthandler dump, outermost first."""
    found = re.findall(r'File "(.*)", line (\d+) in (\S+)', dump)
    return [traceback.FrameSummary(path, int(line), name) for path, line, name in reversed(found)]
