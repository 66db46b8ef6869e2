"""What a stack did with a config. A record is a config's JSON with a list of these under `ranks`."""

from __future__ import annotations

import enum
import math
from typing import Any, TypedDict

from cases.config import Json

OPAQUE = "<object>"
DTYPES = {"torch.float32": "fp32", "torch.float16": "fp16", "torch.bfloat16": "bf16", "torch.uint8": "fp8"}


class Stop(TypedDict):
    # One of export.THROUGH, or "recorder" if the fault is not the stack's.
    phase: str
    # Repository/path:line, or "argparse".
    site: str
    kind: str
    message: str
    # The names in the statement at the site, and in the conditions around it.
    reads: list[str]
    is_check: bool
    raised_upstream: bool


class Rank(TypedDict, total=False):
    """One pipeline rank, as far as it got. Layers count from 0, and are listed for each model chunk."""

    args: Json
    groups: dict[str, list[int]]
    num_microbatches: int
    layers: list[list[int]]
    noop: list[list[int]]
    parameters: int
    swap_policy: Json
    # The stand-ins that the config called.
    stand_ins: list[str]
    # The flags that ran into a defect of the stock release, which was stepped over.
    warn: list[str]
    stop: Stop


def plain(value: object) -> Any:
    """An argument's value as JSON, spelt as trainplan spells it."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, set):
        return sorted(map(plain, value))
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    return DTYPES.get(str(value), str(value)) if type(value).__name__ == "dtype" else OPAQUE
