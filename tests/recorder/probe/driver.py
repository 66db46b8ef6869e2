"""What the drivers of the two vendors' stacks share."""

from __future__ import annotations

import argparse
import copy
import gc
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn
from unittest import mock

from cases.config import Config, Json
from cases.record import Rank, Stop, plain
from cases.search import Judge, Outcome
from probe.process import forked
from probe.stand_ins import module
from probe.trees import Refused, Trees

SECONDS_FOR_A_CONFIG = 240
GROUPS = {"tp": "tensor_model_parallel", "cp": "context_parallel", "dp": "data_parallel",
          "pp": "pipeline_model_parallel", "ep": "expert_model_parallel", "expert_dp": "expert_data_parallel"}
# Takes a config and what each of its pipeline ranks did.
Sink = Callable[[Json, list[Rank]], None]


def refuse(parser: argparse.ArgumentParser, message: str) -> NoReturn:
    raise Refused(message)


class Driver(ABC):
    """A process can hold one stack, once."""

    def __init__(self, stack: str) -> None:
        self.stack = stack
        self.trees = Trees(stack)
        sys.argv = ["pretrain_gpt.py"]
        setattr(argparse.ArgumentParser, "error", refuse)

    @abstractmethod
    def parser(self) -> argparse.ArgumentParser:
        """Imports the stack, and returns the parser of its pretrain_gpt.py."""

    @abstractmethod
    def checked_files(self) -> list[str]:
        """The files whose checks `validate` runs."""

    @abstractmethod
    def validate(self, args: argparse.Namespace) -> Json:
        """Runs the checks that need no ranks, in this process. Returns the arguments as validate_args left them."""

    @abstractmethod
    def record(self, configs: list[Json], builds_model: bool, sink: Sink) -> None:
        """Runs each config's start-up, in any order."""

    def judge(self) -> Judge:
        parser = self.parser()
        defaults = vars(parser.parse_args([]))
        environment = dict(os.environ)

        @cache
        def parsed(*words: str) -> tuple[str, object]:
            # Each call of a parser with a thousand flags costs more than the checks do.
            args = parser.parse_args(words)
            dest = parser._option_string_actions[words[0]].dest
            return dest, getattr(args, dest)

        def judge(config: Config) -> Outcome:
            os.environ.update(config.env)
            try:
                values = {**defaults, **dict(parsed(name, *words) for name, words in config.flags.items())}
                args = argparse.Namespace()
                vars(args).update(values, rank=0, world_size=config.world_size)
                vars(args).update({name: copy.deepcopy(value) for name, value in values.items()
                                   if type(value) in (list, dict)})
                return self.validate(args)
            except (Exception, Refused, SystemExit) as error:
                return self.trees.line_of(error) or (argparse.__file__, 0)
            finally:
                for name in config.env.keys() - environment.keys():
                    os.environ.pop(name, None)

        return judge


def parser_of(parse: Callable[[], object]) -> argparse.ArgumentParser:
    """The parser that `parse` builds and uses."""
    real = argparse.ArgumentParser.parse_args
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as spy:
        spy.side_effect = lambda parser, *args, **options: real(parser, [])
        parse()
    parser: argparse.ArgumentParser = spy.call_args.args[0]
    return parser


def apart(config: Json, start: Callable[[], list[Rank]]) -> list[Rank]:
    """Calls `start` in a child that has the config's command line and variables."""
    def launch() -> list[Rank]:
        gc.disable()
        sys.argv = ["pretrain_gpt.py", *config["argv"]]
        os.environ.update(config["env"], WORLD_SIZE=str(config["world_size"]), RANK="0")
        return start()

    try:
        return forked(launch, SECONDS_FOR_A_CONFIG)
    except ChildProcessError as error:
        return [{"stop": Stop(phase="recorder", site="", kind="", message=str(error)[-400:], reads=[], is_check=False,
                              raised_upstream=False)}]


def pipeline_ranks(config: Json, run: Callable[[int], Rank]) -> list[Rank]:
    """Runs each rank of the first pipeline in a child of its own, until one stops."""
    ranks = apart(config, lambda: [run(0)])
    for rank in ranks[0].get("groups", {}).get("pp", [])[1:]:
        if "stop" not in ranks[-1]:
            ranks += apart(config, lambda: [run(rank)])
            ranks[-1].pop("args", None)
    return ranks


def args_now(args: argparse.Namespace) -> Json:
    return {name: plain(value) for name, value in vars(args).items()}


def note_groups(rank: Rank) -> None:
    state = module("megatron.core.parallel_state")
    rank["groups"] = {kind: list(getattr(state, f"get_{name}_group")().ranks) for kind, name in GROUPS.items()}
    rank["num_microbatches"] = module("megatron.core.num_microbatches_calculator").get_num_microbatches()


def note_model(rank: Rank, chunks: list[Any]) -> None:
    def numbers(layers: list[Any]) -> list[int]:
        return [(getattr(layer, "layer_number", None) or 0) - 1 for layer in layers]

    sizes = {id(parameter): parameter.nelement() for chunk in chunks for parameter in chunk.parameters()}
    rank.update({"layers": [], "noop": [], "parameters": sum(sizes.values())})
    for chunk in chunks:
        while hasattr(chunk, "module"):
            chunk = chunk.module
        rank["layers"].append(numbers(chunk.decoder.layers))
        rank["noop"].append(numbers([layer for layer in chunk.decoder.layers if "Noop" in type(layer).__name__]))
