"""Drives MindSpeed and MindSpeed-LLM through each step of Megatron-LM 0.12's start-up."""

from __future__ import annotations

import argparse
import gc
import inspect
import sys
from collections import defaultdict
from contextlib import nullcontext, suppress
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

from cases.config import Json, Words, flags_in
from cases.record import Rank, plain
from probe import npu_container
from probe.device import WORLD, NoDevice, torch
from probe.driver import Driver, Sink, apart, args_now, note_groups, note_model, parser_of, pipeline_ranks
from probe.patches import Patches
from probe.process import forked
from probe.stand_ins import module, nothing, returning

CHECKED_FILES = "training/arguments.py core/transformer/transformer_config.py core/model_parallel_config.py".split()
# With these, patches that were applied for another config give a wrong answer.
NEED_OWN_IMPORT = {"--tp-2d", "--unaligned-linear", "--optimization-level"}


def training(name: str) -> Any:
    return module(f"megatron.training.{name}")


class MindSpeed(Driver):
    def __init__(self, stack: str) -> None:
        super().__init__(stack)
        self.is_llm = stack.startswith("mindspeed-llm@")
        npu_container.install(has_apex=self.is_llm)
        sys.path.insert(0, str(self.trees.roots["MindSpeed-LLM" if self.is_llm else "Megatron-LM"]))
        self.defaults = {} if self.is_llm else {"tokenizer_type": "GPT2BPETokenizer"}
        self.phase = "patch"

    @cache
    def patches(self) -> Patches:
        return Patches(self.is_llm)

    @cache
    def parser(self) -> argparse.ArgumentParser:
        self.patches()
        self.skip_slow_steps()
        return parser_of(training("arguments").parse_args)

    def skip_slow_steps(self) -> None:
        training("arguments")._print_args = nothing
        if self.is_llm:
            module("mindspeed_llm.training.utils").print_args = nothing
        for name, held in list(sys.modules.items()):
            if name.startswith("mindspeed") and "make_dataclass" in vars(held):
                vars(held)["make_dataclass"] = lambda name, fields, bases: bases[0]

    def checked_files(self) -> list[str]:
        kinds = {kind for feature in self.patches().all_features() for kind in type(feature).__mro__[:-2]}
        return [*(str(self.trees.roots["Megatron-LM"] / "megatron" / name) for name in CHECKED_FILES),
                *sorted(set(map(inspect.getfile, kinds)))]

    def validate(self, args: argparse.Namespace) -> Json:
        training("global_vars")._GLOBAL_ARGS = None
        module("megatron.core.num_microbatches_calculator")._GLOBAL_NUM_MICROBATCHES_CALCULATOR = None
        training("arguments").validate_args(args, self.defaults)
        validated = dict(vars(args))
        self.count_batches(args)
        args.padded_vocab_size = 32000
        training("arguments").core_transformer_config_from_args(args)
        return validated

    def record(self, configs: list[Json], builds_model: bool, sink: Sink) -> None:
        """The patches depend on the flags, so a model needs a fresh import. Validation can share one."""
        alone: list[Json] = []
        shared: dict[Words, list[Json]] = defaultdict(list)
        for config in configs:
            flags = flags_in(config["argv"])
            engine = flags.get("--transformer-impl", ())
            can_share = engine in [("local",), ("transformer_engine",)] and not flags.keys() & NEED_OWN_IMPORT
            (shared[engine] if can_share and not builds_model else alone).append(config)
        gc.freeze()
        for engine, group in shared.items():
            alone += forked(lambda: self.record_together(engine, group, sink))
        for config in alone:
            sink(config, apart(config, lambda: self.start(config, builds_model, is_imported=False)))

    def record_together(self, engine: Words, configs: list[Json], sink: Sink) -> list[Json]:
        """Returns the configs that turn out to need their own import."""
        sys.argv += ["--transformer-impl", *engine]
        self.patches()
        training("training")
        with suppress(Exception):
            module("mindspeed.core.memory.swap_attention.adaptor")
        gc.freeze()
        left = []
        for config in configs:
            ranks = apart(config, lambda: self.start(config, builds_model=False, is_imported=True))
            if "stop" in ranks[0] and ranks[0]["stop"]["phase"] == "patch":
                left.append(config)
            else:
                sink(config, ranks)
        return left

    def start(self, config: Json, builds_model: bool, is_imported: bool) -> list[Rank]:
        common: Rank = {}
        try:
            patches = self.patches()
            if is_imported:
                patches.renew()
            self.phase = "validate"
            args = training("arguments").parse_args()
            training("arguments").validate_args(args, self.defaults)
            common["args"] = args_now(args)
            self.phase = "batches"
            self.count_batches(args)
            training("global_vars")._set_timers(args)
            common["stand_ins"] = self.make_up_vocabulary(args)
            builds_model &= not args.use_legacy_models and not getattr(args, "lora_target_modules", None)
            if builds_model:
                self.phase = "recorder"
                module("pretrain_gpt")
        except BaseException as error:
            common["stop"] = self.trees.stop(self.phase, error)
            return [common]

        def run(number: int) -> Rank:
            WORLD.rank, WORLD.size, WORLD.is_up = number, args.world_size, True
            rank = common.copy()
            try:
                self.start_rank(rank, args, builds_model)
            except BaseException as error:
                rank["stop"] = self.trees.stop(self.phase, error)
            rank["warn"] = sorted(patches.stepped_over)
            return rank

        return pipeline_ranks(config, run) if builds_model or getattr(args, "swap_attention", False) else [run(0)]

    def count_batches(self, args: argparse.Namespace) -> None:
        training("global_vars").set_args(args)
        training("global_vars").init_num_microbatches_calculator(
            0, args.rampup_batch_size, args.global_batch_size, args.micro_batch_size, args.data_parallel_size,
            args.decrease_batch_size_if_needed)

    def make_up_vocabulary(self, args: argparse.Namespace) -> list[str]:
        """Returns the stand-ins that the size rests on."""
        training("global_vars")._GLOBAL_TOKENIZER = MagicMock()
        if getattr(args, "padded_vocab_size", None):
            return []
        is_null = args.tokenizer_type == "NullTokenizer"
        pad = training("tokenizer.tokenizer")._vocab_size_with_padding
        args.padded_vocab_size = pad((args.vocab_size or 32000) + is_null, args, False)
        return [] if is_null and args.vocab_size else ["tokenizer"]

    def start_rank(self, rank: Rank, args: argparse.Namespace, builds_model: bool) -> None:
        self.phase = "groups"
        training("initialize")._initialize_distributed(None, None)
        note_groups(rank)
        if getattr(args, "tp_2d", False):
            # The model is the first to ask for these groups.
            self.phase = "model"
            state = module("mindspeed.core.tensor_parallel.tp_2d.parallel_state_2d")
            rank["groups"]["tp_x"] = list(state.get_tensor_model_parallel_group_for_nd1_dim1().ranks)
            rank["groups"]["tp_y"] = list(state.get_tensor_model_parallel_group_for_nd1_dim2().ranks)
        self.phase = "config"
        if builds_model:
            note_model(rank, self.build_model(args))
        else:
            training("arguments").core_transformer_config_from_args(args)
        if getattr(args, "swap_attention", False):
            self.phase = "swap"
            solver = module("mindspeed.core.memory.swap_attention.adaptor").AdaptiveRecomputeSwap()
            (swap, prefetch, recompute), interval, count, noop = solver.solve_prefetch_policy()
            if "swap_attention" in self.patches().features:
                rank["swap_policy"] = plain({"swap": swap, "prefetch": prefetch, "recompute": recompute,
                                             "num_prefetch": count, "noop_layers": sorted(noop), "interval": interval})
        self.phase = "scheduler"
        if (args.train_iters or args.train_samples) and not args.skip_train:
            training("training").get_optimizer_param_scheduler(SimpleNamespace(param_groups=[]))

    def build_model(self, args: argparse.Namespace) -> list[Any]:
        entry = module("pretrain_gpt")
        # A stop before the config is made shows neither that it fails nor that it passes.
        self.phase = "recorder"
        real = entry.core_transformer_config_from_args

        def make_config(*given: object, **options: object) -> object:
            self.phase = "config"
            config = real(*given, **options)
            self.phase = "model"
            return config

        entry.core_transformer_config_from_args = make_config
        type(module("megatron.core.tensor_parallel.random").get_cuda_rng_tracker()).fork = returning(nullcontext())
        args.perform_initialization = args.use_cpu_initialization = False
        kind = module("megatron.core.enums").ModelType.encoder_or_decoder
        with torch.device("meta"), NoDevice():
            return list(training("training").get_model(entry.model_provider, kind, wrap_with_ddp=False))
