"""Turns records into the cases of tests/data/conformance. A stop or a figure that rests on a stand-in is left out."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from cases.catalogue import Catalogue
from cases.config import Config, Json, base_config, flags_in
from cases.record import OPAQUE, Rank, Stop

# The phase under which trainplan files a stop in each part of the start-up.
THROUGH = {**dict.fromkeys(["patch", "parse", "validate", "batches", "groups", "config"], "validate"),
           **dict.fromkeys(["model", "swap"], "model"),
           **dict.fromkeys(["tokenizer", "seed", "wrapper", "optimizer", "scheduler"], "train")}
# Values that validation adds, and that a plan has too.
DERIVED = ("data_parallel_size", "virtual_pipeline_model_parallel_size", "params_dtype", "use_dist_ckpt")
ABOUT_THE_CONTAINER = re.compile(
    r"stand-?in|MagicMock|SimpleNamespace|meta tensor|device meta|Torch not compiled|Expected one of cpu|pip install"
    r"|please install|(not|n't) (be )?(installed|available)|must be installed|not detected in pytorch|FlashInfer"
    r"|kitchen|resiliency|nvidia|Fused GroupedMLP|RNG tracker|safetensor|use_dualpipe_mtp|MambaStack|Ascend 950"
    r"|attribute name must be string", re.IGNORECASE)
VARIABLE = re.compile(r"(NVTE|NCCL|CUDA|PYTORCH)_[A-Z0-9_]+")


def stand_ins_of(record: Json) -> set[str]:
    """A made-up tokenizer changes only the size of the vocabulary."""
    return {name for rank in record["ranks"] for name in rank.get("stand_ins", [])} - {"tokenizer"}


def is_real(stop: Stop, record: Json) -> bool:
    if stop["phase"] == "parse":
        return True
    if stop["phase"] not in THROUGH or ABOUT_THE_CONTAINER.search(stop["message"]):
        return False
    if stop["kind"] in ("ImportError", "ModuleNotFoundError", "FileNotFoundError"):
        return False
    if not stop["raised_upstream"] and stop["phase"] not in ("validate", "config"):
        return False
    if any(VARIABLE.fullmatch(name) and name not in record["env"] for name in stop["reads"]):
        return False
    is_meant = stop["is_check"] or stop["kind"] in ("AssertionError", "ZeroDivisionError")
    return is_meant or stop["phase"] != "model" or not stand_ins_of(record)


def blame_for(stop: Stop, record: Json, catalogue: Catalogue) -> set[str]:
    """An error must name one of these flags. If there are none, any error will do."""
    given = Config(flags_in(record["argv"]))
    if stop["phase"] == "parse":
        is_stray_word = re.search(r"unrecognized arguments: (?!--)", stop["message"])
        return set() if is_stray_word else set(re.findall(r"--[\w-]+", stop["message"])) & given.flags.keys()
    if any(name in stop["reads"] or name in stop["message"] for name in record["env"]):
        return set()
    read = catalogue.names_behind(stop["reads"])
    if stop["phase"] == "batches":
        read |= {"--global-batch-size", "--micro-batch-size"}
    # The search knows only of stops before the groups are made.
    suspects = record.get("suspects") if read and "groups" not in record["ranks"][0] else None
    return read | set(suspects or given.differences(base_config(catalogue.stack)))


def changed_args(args: Json, catalogue: Catalogue) -> Json:
    def is_changed(name: str) -> bool:
        default = catalogue.defaults.get(name, args[name])
        return name in DERIVED or args[name] != default or type(args[name]) is not type(default)

    return {name: args[name] for name in sorted(args) if is_changed(name)}


def model_of(record: Json) -> Json:
    ranks: list[Rank] = record["ranks"]
    args = ranks[0]["args"]
    model: Json = {}
    if not stand_ins_of(record):
        model["through"] = "model"
    # trainplan warns of a model that lacks a layer or has one too many, and need not plan it.
    if sorted(layer for rank in ranks for chunk in rank["layers"] for layer in chunk) != [*range(args["num_layers"])]:
        return model
    model.update(layers=[rank["layers"] for rank in ranks], noop=[rank["noop"] for rank in ranks])
    knows_vocabulary = "tokenizer" not in ranks[0].get("stand_ins", []) or "--padded-vocab-size" in record["argv"]
    # MindSpeed-LLM's other stages build their model in another entry script.
    if knows_vocabulary and not stand_ins_of(record) and args.get("stage") in (None, "sft"):
        model["parameters"] = [rank["parameters"] for rank in ranks]
    return model


def acceptance(record: Json, catalogue: Catalogue) -> Json:
    ranks: list[Rank] = record["ranks"]
    expect: Json = {"verdict": "accept", "through": "validate"}
    if ranks[0].get("warn"):
        expect["warn"] = ranks[0]["warn"]
    args = changed_args(ranks[0]["args"], catalogue)
    if not re.search(f'"({OPAQUE}|-?inf|nan)"', json.dumps(args)):
        expect["args"] = args
    expect.update(groups=ranks[0]["groups"], num_microbatches=ranks[0]["num_microbatches"])
    if all("layers" in rank and "stop" not in rank for rank in ranks):
        expect.update(model_of(record))
    if all("swap_policy" in rank and "stop" not in rank for rank in ranks):
        expect["swap_policy"] = [rank["swap_policy"] for rank in ranks]
    return expect


def expectations(record: Json, catalogue: Catalogue) -> Iterator[Json]:
    """A config that stops after validation gives two: that it stops, and that validation passed it."""
    if any(name.startswith(("modelopt", "TCPStore")) for name in stand_ins_of(record)):
        return
    stop: Stop | None = record["ranks"][-1].get("stop")
    if stop and is_real(stop, record):
        yield {"verdict": "reject", "through": THROUGH[stop["phase"]],
               "blame": sorted(blame_for(stop, record, catalogue)), "upstream": stop["site"]}
    is_validated = not stop or stop["phase"] in ("model", "swap", "wrapper", "scheduler")
    # A ramp-up that starts with no microbatch fails in its first step, and has no plan.
    if is_validated and record["ranks"][0].get("num_microbatches"):
        yield acceptance(record, catalogue)


def cases_from(record: Json, catalogue: Catalogue) -> Iterator[Json]:
    for index, expect in enumerate(expectations(record, catalogue)):
        launch = {key: record[key] for key in ("stack", "world_size", "env", "argv")}
        yield {"id": record["id"] + "-validated" * index, **launch, "expect": expect}
