"""Imports a stack on top of the stand-ins, and runs its entry script."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import multiprocessing.dummy
import runpy
import sys
import types

import torch

from ..case import Case
from ..standins import apex, ascend, collectives, data, device, engine
from ..standins.errors import guess
from ..standins.placeholders import always, module, nothing
from . import defects, trees

_LIBRARIES = """torch._dynamo torch.distributed.checkpoint torch.distributed.fsdp torch.utils.cpp_extension
    torch.utils.tensorboard einops""".split()
_ASCEND_LIBRARIES = """transformers transformers.models.auto.modeling_auto transformers.models.auto.tokenization_auto
    transformers.data.data_collator datasets peft scipy pandas tiktoken""".split()


def prepare(release: str) -> None:
    """Does, once, all that no flag can change."""
    stack = release.partition("@")[0]
    trees.require(stack)
    for name in _LIBRARIES + (_ASCEND_LIBRARIES if stack != "megatron" else []):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    torch.set_num_threads(1)
    # A spawned process would start without the stand-ins.
    multiprocessing.get_context = torch.multiprocessing.get_context = always(multiprocessing.get_context("fork"))
    data.install()
    module("wandb", init=nothing, log=nothing, finish=nothing)
    if stack != "mindspeed":
        apex.install_optimizers()
    if stack == "megatron":
        device.install("NVIDIA H100")
        collectives.install("nccl")
        apex.install_kernels()
        engine.install(release.partition("@")[2])
        importlib.import_module("megatron.training")
        _leave_out_help()
    else:
        ascend.install()
        _narrow_patch_search()
        ascend.replace_triton_operators()


def _leave_out_help() -> None:
    """From 0.16 each rank parses the configs' source for the flags' help, which takes a quarter of a case's time."""
    if factories := sys.modules.get("megatron.training.argument_utils"):
        factories.ArgumentGroupFactory._get_field_docstrings = always({})


class _PatchableModules:
    """sys.modules, but a copy leaves out the libraries that hold no alias of a patched function."""

    _PREFIXES = ("megatron", "mindspeed", "apex", "transformer_engine", "pretrain", "amp_C", "fused_", "__main__",
                 "peft.tuners.lora")
    _NAMES = ("torch", "torch.distributed", "torch.distributed.distributed_c10d", "importlib.metadata")

    def __init__(self) -> None:
        self._others = {name for name in sys.modules if not name.startswith(self._PREFIXES)} - set(self._NAMES)

    def copy(self) -> dict[str, types.ModuleType]:
        names = itertools.filterfalse(self._others.__contains__, sys.modules)
        return {name: sys.modules[name] for name in names if name.startswith(self._PREFIXES) or name in self._NAMES}

    def __getitem__(self, name: str) -> types.ModuleType:
        return sys.modules[name]

    def __setitem__(self, name: str, value: types.ModuleType) -> None:
        sys.modules[name] = value


def _narrow_patch_search() -> None:
    """Each MindSpeed patch looks through every loaded module, which would take most of a case's time."""
    patching = importlib.import_module("mindspeed.patch_utils")
    vars(patching).update(sys=types.SimpleNamespace(modules=_PatchableModules()))


def _save_in_threads() -> None:
    """A distributed checkpoint forks four processes in each rank, which costs as much as the training."""
    torch.multiprocessing.get_context = always(multiprocessing.dummy)
    with contextlib.suppress(Exception):  # once for all ranks, which will try again if it fails
        importlib.import_module("megatron.core.dist_checkpointing.strategies.torch")


def _check_peft(version: str) -> None:
    """MindSpeed-LLM reaches into peft, so a failure with another one says nothing."""
    needed = "0.7.1" if version.startswith(("2.", "26.0.")) else "0.19.1"
    if sys.modules["peft"].__version__ != needed:
        guess(f"that this peft will do for {needed}")


def load(case: Case) -> None:
    """Imports all that the entry script does. MindSpeed patches by sys.argv, so this is once per launch."""
    if case.stack_name == "mindspeed":
        if not case.stock:
            defects.before_patching()
        importlib.import_module("mindspeed.megatron_adaptor")  # the line that its users add to the entry script
        if not case.stock:
            defects.after_patching()
    runpy.run_path(trees.script_of(case.stack_name, case.entry), run_name="imports_only")
    data.adjust_upstream()
    if "megatron.legacy.fused_kernels" in sys.modules:
        vars(sys.modules["megatron.legacy.fused_kernels"]).update(load=nothing)
    if "--lora-target-modules" in sys.argv and "peft" in sys.modules:
        _check_peft(case.stack.partition("@")[2])
    if "--save" in sys.argv and "--async-save" not in sys.argv:
        _save_in_threads()


def run(case: Case) -> None:
    runpy.run_path(trees.script_of(case.stack_name, case.entry), run_name="__main__")
