"""Reads launches as JSON, and prints what the installed torchrun makes of each. It starts nothing and meets nobody."""

import contextlib
import io
import json
import logging
import os
import sys
from typing import Any
from unittest import mock

from torch.distributed import run
from torch.distributed.elastic.agent.server.api import WorkerSpec
from torch.distributed.elastic.rendezvous import RendezvousParameters, rendezvous_handler_registry
from torch.distributed.elastic.rendezvous.utils import parse_rendezvous_endpoint
from torch.distributed.launcher.api import _get_addr_and_port


def read(words: list[str]) -> dict[str, Any]:
    args = run.parse_args(words)
    if args.standalone:
        args.rdzv_backend, args.rdzv_endpoint = "c10d", "localhost:0"
    config = run.config_from_args(args)[0]
    assert args.training_script == "pretrain_gpt.py" and config.rdzv_backend in rendezvous_handler_registry._registry
    WorkerSpec(config.role, config.nproc_per_node, None, entrypoint="python", monitor_interval=config.monitor_interval)
    _get_addr_and_port(RendezvousParameters(config.rdzv_backend, config.rdzv_endpoint, "", 1, 1))
    if config.rdzv_backend == "c10d":
        parse_rendezvous_endpoint(config.rdzv_endpoint, 29400)
    is_counted = config.min_nodes == config.max_nodes and args.nproc_per_node not in ("auto", "cpu")
    return {"world_size": config.max_nodes * config.nproc_per_node if is_counted else None}


def main() -> None:
    logging.disable()
    verdicts = []
    for variables, words in json.load(sys.stdin):
        with mock.patch.dict(os.environ, variables), contextlib.redirect_stderr(io.StringIO()):
            try:
                verdicts.append(read(words))
            except (SystemExit, AssertionError, ValueError, RuntimeError):
                verdicts.append(None)
    json.dump(verdicts, sys.stdout)


main()
