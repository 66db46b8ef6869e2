"""Makes PyTorch act as one rank of a cluster, with no device and no peers."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

from probe.stand_ins import module, nothing, refuse_special, returning

torch = module("torch")
FunctionMode: Any = torch.overrides.TorchFunctionMode

COLLECTIVES = """barrier all_reduce broadcast all_gather all_gather_object broadcast_object_list all_gather_into_tensor
    _all_gather_base""".split()
FILLS = set("normal_ uniform_ zero_ fill_ ones_ zeros_ constant_ copy_ kaiming_uniform_ xavier_uniform_".split())


@dataclass
class World:
    rank: int = 0
    size: int = 1
    is_up: bool = False
    # Where tensors go that ask for a device. Those on "meta" have a shape and no storage.
    device: str = "cpu"


WORLD = World()


class Group:
    def __init__(self, ranks: Iterable[int] | None = None, *args: object, **options: object) -> None:
        self.ranks = sorted(map(int, range(WORLD.size) if ranks is None else ranks))
        if len(set(self.ranks)) < len(self.ranks) or any(rank >= WORLD.size for rank in self.ranks):
            raise ValueError("bad ranks for a group")

    def size(self) -> int:
        return len(self.ranks)

    def rank(self) -> int:
        return self.ranks.index(WORLD.rank) if WORLD.rank in self.ranks else -1

    def __getattr__(self, name: str) -> MagicMock:
        refuse_special(name)
        return MagicMock()


class NoDevice(FunctionMode):  # type: ignore[misc]
    """Sends every tensor that is meant for a device to WORLD.device."""

    def __torch_function__(self, function: Callable[..., object], types: object, args: tuple[object, ...] = (),
                           options: dict[str, object] | None = None) -> object:
        def moved(value: object) -> object:
            is_device = isinstance(value, (str, torch.device)) and str(value).startswith(("cuda", "npu"))
            return WORLD.device if is_device else value

        options = options or {}
        if WORLD.device == "meta" and getattr(function, "__name__", "") in FILLS:
            return args[0] if args else options["tensor"]
        return function(*map(moved, args), **{name: moved(value) for name, value in options.items()})


def install(device_name: str, memory_gib: int) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    # These look at the real torch.distributed and torch.cuda as they load.
    for name in ("_dynamo", "distributed.checkpoint", "distributed.fsdp", "utils.cpp_extension"):
        module(f"torch.{name}")
    module("faulthandler").register = nothing
    torch.utils.cpp_extension.load = MagicMock()
    torch.utils.cpp_extension.load_inline = MagicMock(side_effect=ImportError("the recorder compiles nothing"))
    vars(torch.distributed).update(
        dict.fromkeys(COLLECTIVES, nothing),
        is_initialized=lambda: WORLD.is_up,
        get_world_size=lambda group=None: WORLD.size if group is None else group.size(),
        get_rank=lambda group=None: WORLD.rank if group is None else group.rank(),
        new_group=lambda *args, **options: Group(*args, **options),
        get_process_group_ranks=lambda group: list(group.ranks),
        get_global_rank=lambda group, rank: group.ranks[rank],
        get_backend=returning("nccl"),
        ProcessGroupNCCL=MagicMock())
    properties = SimpleNamespace(major=9, minor=0, total_memory=memory_gib << 30, multi_processor_count=132,
                                 name=device_name)
    vars(torch.cuda).update(
        dict.fromkeys(["synchronize", "empty_cache", "set_device", "_lazy_init"], nothing),
        device_count=returning(8),
        current_device=lambda: WORLD.device,
        get_device_name=returning(device_name),
        get_device_capability=returning((9, 0)),
        get_device_properties=returning(properties))
    torch.nn.Module.cuda = torch.Tensor.cuda = lambda self, *args, **options: self
