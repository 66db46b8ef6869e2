"""A release's flags.json."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from cases.config import Json
from cases.record import plain

RELEASES = Path(__file__).resolve().parents[3] / "releases"

TYPES = {"int": "int", "float": "float", "str": "str", "bool": "bool", "loads": "json"}
# Validation deletes these, or their defaults come from the launcher.
UNCOMPARABLE = {"batch_size", "warmup", "model_parallel_size", "checkpoint_activations", "recompute_activations",
                "local_rank", "inprocess_active_world_size", "cuda_graph_scope_deprecated"}
UNCOMPARABLE_AFTER_0_12 = {"enable_cuda_graph", "external_cuda_graph"}

# The arguments behind names in upstream's checks that are not arguments themselves.
SOURCES = {
    "activation_func": "swiglu",
    "average_in_collective": "ddp_average_in_collective",
    "batch_p2p_comm": "overlap_p2p_comm",
    "bias_activation_fusion": "bias_swiglu_fusion",
    "bucket_size": "ddp_bucket_size",
    "cpu_offloading": "cpu_offloading_num_layers",
    "data_parallel_size": "tensor_model_parallel_size",
    "expert_gtp_weight_remat_size": "expert_tensor_parallel_num_weight_shards",
    "fp4_param": "fp4_param_gather",
    "fp8_param": "fp8_param_gather",
    "gated_linear_unit": "swiglu quick_geglu",
    "gtp_weight_remat_size": "tensor_parallel_num_weight_shards",
    "is_hybrid_model": "hybrid_layer_pattern",
    "layout": "pipeline_model_parallel_layout",
    "num_buckets": "ddp_num_buckets",
    "num_layers_in_first_pipeline_stage": "decoder_first_pipeline_num_layers",
    "num_layers_in_last_pipeline_stage": "decoder_last_pipeline_num_layers",
    "num_moe_experts": "num_experts",
    "params_dtype": "bf16",
    "pattern": "hybrid_layer_pattern",
    "persist_layer_norm": "no_persist_layer_norm",
    "reduce_scatter_with_fp32_accumulation": "ddp_reduce_scatter_with_fp32_accumulation",
    "tokenizer_path": "tokenizer_model tokenizer_type",
    "transformer_pipeline_model_parallel_size": "pipeline_model_parallel_size",
    "use_dist_ckpt": "ckpt_format",
    "use_te_rng_tracker": "te_rng_tracker",
    "virtual_pipeline_model_parallel_size":
        "num_layers_per_virtual_pipeline_stage num_virtual_stages_per_pipeline_rank",
}


class Catalogue:
    def __init__(self, stack: str, text: str | None = None) -> None:
        dump = json.loads(text or (RELEASES / stack / "flags.json").read_text(encoding="utf-8"))
        self.stack = stack
        self.by_name: dict[str, Json] = {name: flag for flag in dump["flags"] for name in flag["names"]}
        self.by_dest: dict[str, list[Json]] = {}
        for flag in dump["flags"]:
            self.by_dest.setdefault(flag["dest"], []).append(flag)
        # The default of each argument that can be compared.
        self.defaults: Json = {dest: flags[0]["default"] for dest, flags in self.by_dest.items()
                               if dest not in dump["not_compared"]}

    def dests_behind(self, words: Iterable[str]) -> list[str]:
        """The arguments that these names from upstream's source stand for."""
        dests = {dest for word in words for dest in [word, *SOURCES.get(word, "").split()]}
        return sorted(dests & self.by_dest.keys())

    def names_behind(self, words: Iterable[str]) -> set[str]:
        return {name for dest in self.dests_behind(words) for flag in self.by_dest[dest] for name in flag["names"]}


def is_on_0_12(stack: str) -> bool:
    return not stack.startswith("megatron@") or stack.startswith("megatron@0.12.")


def rows_of(action: argparse.Action, group: str | None) -> Iterator[Json]:
    head = {"names": action.option_strings, "dest": action.dest, "group": group}
    default = {"default": plain(action.default)}
    if isinstance(action, argparse.BooleanOptionalAction):
        for name in action.option_strings:
            yield {**head, "names": [name], "sets": not name.startswith("--no-"), **default}
    elif action.nargs == 0:
        yield {**head, "sets": plain(action.const), **default}
    else:
        kind = TYPES.get(getattr(action.type, "__name__", "str"), "special")
        limits = {"nargs": action.nargs, "choices": plain(list(action.choices or []))}
        yield {**head, "type": kind, **{key: value for key, value in limits.items() if value}, **default}


def dump_parser(stack: str, parser: argparse.ArgumentParser) -> str:
    rows = [row for group in parser._action_groups for action in group._group_actions if action.dest != "help"
            for row in rows_of(action, group.title)]
    skipped = UNCOMPARABLE | (set() if is_on_0_12(stack) else UNCOMPARABLE_AFTER_0_12)
    for row in rows:
        # Such a default depends on where the checkout is.
        if str(row["default"]).startswith("/"):
            row["default"] = None
            skipped.add(row["dest"])
        if row.get("type") in ("special", "json"):
            skipped.add(row["dest"])
    not_compared = json.dumps(sorted(skipped & {row["dest"] for row in rows}))
    lines = ",\n".join("  " + json.dumps(row) for row in rows)
    return f'{{"not_compared": {not_compared},\n "flags": [\n{lines}\n]}}\n'
