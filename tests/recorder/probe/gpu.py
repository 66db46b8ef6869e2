"""Drives Megatron-LM through its own pretrain_gpt.py, so that the order of the checks is the release's."""

from __future__ import annotations

import argparse
import ast
import gc
import os
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import MagicMock

from cases.config import Json
from cases.record import Rank
from cases.statements import tree_of
from probe import gpu_container
from probe.device import WORLD, NoDevice, torch
from probe.driver import Driver, Sink, apart, args_now, note_groups, note_model, parser_of, pipeline_ranks
from probe.stand_ins import USED, module, nothing, returning

CHECKED_FILES = """training/arguments.py training/argument_utils.py training/determinism.py training/config/*_config.py
    core/transformer/transformer_config.py core/model_parallel_config.py core/transformer/cuda_graph_config.py
    core/transformer/pipeline_parallel_layer_layout.py core/optimizer/optimizer_config.py
    core/distributed/distributed_data_parallel_config.py core/num_microbatches_calculator.py
    core/models/hybrid/hybrid_layer_allocation.py""".split()
# These need a compiler, a device, a file or a service.
SKIPPED = """_compile_dependencies set_jit_fusion_options _initialize_tp_communicators _set_tensorboard_writer
    _set_wandb_writer _set_one_logger _set_adlr_autoresume _set_signal_handler append_to_progress_log _print_args
    init_persistent_async_worker setup_logging has_modelopt_state set_ideal_affinity_for_current_gpu
    start_memory_history_recording correct_amax_history_if_needed""".split()
# The innermost of these in a traceback names the phase.
PHASES = {
    "parse_args": "validate", "validate_args": "validate", "parse_and_validate_args": "validate",
    "initialize_megatron": "validate", "init_num_microbatches_calculator": "batches", "build_tokenizer": "tokenizer",
    "_initialize_distributed": "groups", "_set_random_seed": "seed", "core_transformer_config_from_args": "config",
    "gpt_config_from_args": "config", "pretrain_cfg_container_from_args": "optimizer", "get_model": "model",
    "build_distributed_models": "model", "setup_model_and_optimizer": "optimizer",
    "get_optimizer_param_scheduler": "scheduler",
}
WRAPPER_FILES = re.compile(r"training/training\.py|/distributed/|dist_utils")


class Started(BaseException):
    """Data or a checkpoint would be read next."""


def end_start_up(*args: object, **options: object) -> NoReturn:
    raise Started


def wrap(name: str, wrapper: Callable[..., object]) -> None:
    """Has every module that holds the function call `wrapper(function, ...)`. A release may lack it."""
    for key, holder in list(sys.modules.items()):
        if key.startswith(("megatron", "pretrain_gpt")) and isinstance(real := vars(holder).get(name), FunctionType):
            setattr(holder, name, partial(wrapper, real))


class Megatron(Driver):
    def __init__(self, stack: str) -> None:
        super().__init__(stack)
        container = gpu_container.install(stack)
        self.root = self.trees.roots["Megatron-LM"]
        sys.path.insert(0, str(self.root))
        info = module("megatron.core.package_info")
        # A tag's patch number is not always the one in its files.
        if not stack.startswith(f"megatron@{info.MAJOR}.{info.MINOR}."):
            raise ValueError(f"{self.root} holds {info.__version__}, not {stack}")
        self.entry = module("pretrain_gpt")
        if not getattr(self.entry, "has_nvidia_modelopt", True):
            raise ValueError("pretrain_gpt.py could not import ModelOpt's flags")
        self.arguments = module("megatron.training.arguments")
        utils = module("megatron.core.utils")
        utils._torch_version = utils.PkgVersion(container.torch)
        torch.cuda.is_available = returning(True)
        # What the rank in this process has reached.
        self.rank: Rank = {}
        self.args = argparse.Namespace()
        self.chunks: list[Any] = []
        self.cut_out_devices_and_files()
        self.make_up_vocabularies()

    @cache
    def parser(self) -> argparse.ArgumentParser:
        return parser_of(lambda: self.arguments.parse_args(getattr(self.entry, "add_modelopt_args", None)))

    def checked_files(self) -> list[str]:
        return [str(path) for pattern in CHECKED_FILES for path in sorted(self.root.glob(f"megatron/{pattern}"))
                if path.name != "inference_config.py"]

    def validate(self, args: argparse.Namespace) -> Json:
        state = module("megatron.training.global_vars")
        state._GLOBAL_ARGS = state._GLOBAL_TIMERS = state._GLOBAL_ENERGY_MONITOR = None
        module("megatron.core.num_microbatches_calculator")._GLOBAL_NUM_MICROBATCHES_CALCULATOR = None
        args._is_global_batch_size_explicitly_specified = args.global_batch_size is not None
        self.arguments.validate_args(args, {"tokenizer_type": "GPT2BPETokenizer"})
        validated = dict(vars(args))
        state.set_global_variables(args, build_tokenizer=False)
        args.padded_vocab_size = 32000
        self.arguments.core_transformer_config_from_args(args)
        training = module("megatron.training.training")
        if hasattr(self.entry, "pretrain_cfg_container_from_args"):
            self.entry.pretrain_cfg_container_from_args(args)
        elif hasattr(training, "get_megatron_optimizer_config"):
            training.get_megatron_optimizer_config(args)
        else:
            fields = training.OptimizerConfig.__dataclass_fields__
            training.OptimizerConfig(**{name: value for name, value in vars(args).items() if name in fields})
        return validated

    def record(self, configs: list[Json], builds_model: bool, sink: Sink) -> None:
        self.warm_up()
        self.watch(builds_model)
        block = next(node for node in tree_of(self.entry.__file__).body
                     if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test))
        main = compile(ast.Module(block.body, []), self.entry.__file__, "exec")

        def run(rank: int) -> Rank:
            os.environ["RANK"] = str(rank)
            WORLD.rank, WORLD.size = rank, int(os.environ["WORLD_SIZE"])
            return self.start(lambda: exec(main, vars(self.entry)))

        gc.freeze()
        for config in configs:
            sink(config, pipeline_ranks(config, run) if builds_model else apart(config, lambda: [run(0)]))

    def start(self, main: Callable[[], None]) -> Rank:
        USED.clear()
        if "--use-legacy-models" in sys.argv:
            wrap("get_model", lambda *_, **__: end_start_up(self.entry.core_transformer_config_from_args(self.args)))
        try:
            with suppress(Started), NoDevice():
                main()
            if self.chunks:
                note_model(self.rank, self.chunks)
        except BaseException as error:
            phases = [PHASES[function] for function, _ in self.trees.lines_of(error) if function in PHASES]
            stop = self.rank["stop"] = self.trees.stop(phases[-1] if phases else "recorder", error)
            if stop["phase"] == "model" and WRAPPER_FILES.search(stop["site"]):
                stop["phase"] = "wrapper"
        if getattr(self.args, "modelopt_enabled", False):
            USED.add("modelopt")
        self.rank["stand_ins"] = sorted(name for name in USED if not name.startswith("torch."))
        return self.rank

    def warm_up(self) -> None:
        """Does once what each config would repeat."""
        parser = self.parser()

        def reuse(empty: argparse.ArgumentParser) -> argparse.ArgumentParser:
            parser.set_defaults(inprocess_active_world_size=WORLD.size)
            return parser

        if hasattr(self.arguments, "add_megatron_arguments"):
            self.arguments.add_megatron_arguments = reuse
            self.entry.add_modelopt_args = lambda parser: parser
        for name in ("core.models.hybrid.hybrid_layer_allocation", "core.ssm.mamba_hybrid_layer_allocation",
                     "training.determinism"):
            with suppress(ImportError):
                module(f"megatron.{name}")
        # The first arithmetic on this device loads much of PyTorch.
        1 / 2 ** (torch.arange(4.0, device="meta") / 4)

    def cut_out_devices_and_files(self) -> None:
        with suppress(ImportError):
            module("megatron.post_training.checkpointing")
        for name in SKIPPED:
            wrap(name, nothing)
        for name in ("load_checkpoint", "checkpoint_exists"):
            wrap(name, end_start_up)
        for name in ("get_megatron_optimizer", "get_megatron_muon_optimizer"):
            wrap(name, returning(SimpleNamespace(param_groups=[])))
        wrap("has_nvrx_checkpointing_async_support", returning(True))
        wrap("to_empty_if_meta_device", lambda real, model, **options: model)
        module("megatron.training.ft_integration").setup = module("megatron.core.timers").Timers.log = nothing
        tracker = module("megatron.core.tensor_parallel.random").CudaRNGStatesTracker
        tracker.add, tracker.fork = nothing, returning(nullcontext())

        def hold(wrapper: Any, config: object, ddp_config: object, module: object, *_: object, **__: object) -> None:
            torch.nn.Module.__init__(wrapper)
            wrapper.config, wrapper.ddp_config, wrapper.module = config, ddp_config, module

        for kind in module("megatron.core.distributed.data_parallel_base")._BaseDataParallel.__subclasses__():
            kind.__init__, kind.broadcast_params = hold, nothing

    def make_up_vocabularies(self) -> None:
        """Which files a tokenizer needs is checked for real, but what they hold is unknown."""
        def from_files(*args: object, **options: object) -> MagicMock:
            USED.add("tokenizer")
            return MagicMock(vocab_size=self.args.vocab_size or 32000)

        def restoring(real: Callable[..., object]) -> Callable[..., object]:
            return lambda kind, **options: real(kind, **options) if kind.library.startswith("null") else from_files()

        if legacy := sys.modules.get("megatron.training.tokenizer.tokenizer"):
            for name in filter(re.compile(r"(_(?!Null)\w+|CustomTik|Multimodal|SFT)Tokenizer").fullmatch, dir(legacy)):
                setattr(legacy, name, from_files)
        for kind in ("text", "vision"):
            if (self.root / f"megatron/core/tokenizers/{kind}/{kind}_tokenizer.py").exists():
                holder = module(f"megatron.core.tokenizers.{kind}.{kind}_tokenizer")
                tokenizer = getattr(holder, f"MegatronTokenizer{kind.title()}")
                tokenizer._restore_model = restoring(tokenizer._restore_model)

    def watch(self, builds_model: bool) -> None:
        """Notes the arguments, the groups and the model as the entry script makes them."""
        def validate(real: Callable[..., object], args: argparse.Namespace, *more: object, **options: object) -> object:
            self.args = args
            result = real(args, *more, **options)
            self.rank["args"] = args_now(args)
            return result

        def distribute(real: Callable[..., object], *args: object, **options: object) -> None:
            WORLD.is_up = True
            real(*args, **options)
            note_groups(self.rank)

        def build(model: Any, config: object, *args: object, **options: object) -> None:
            if not builds_model:
                torch.nn.Module.__init__(model)
                model.config = config
                return
            WORLD.device = "meta"
            with torch.device("meta"):
                real_build(model, config, *args, **options)
            WORLD.device = "cpu"
            self.chunks.append(model)

        wrap("validate_args", validate)
        wrap("_initialize_distributed", distribute)
        wrap("setup_model_and_optimizer", lambda real, *args, **options: end_start_up(real(*args, **options)))
        kind = module("megatron.core.models.gpt").GPTModel
        real_build, kind.__init__ = kind.__init__, build
