"""One launch: imports the stack, forks the ranks and watches them."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import resource
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

import torch

from ..case import Case
from ..standins import collectives
from ..standins.errors import EndlessBackward
from ..standins.wire import Board, Wire
from . import stack, verdict, weights
from .verdict import Result

ENDLESS_CPU_SECONDS = 10
"""A rank that computes for longer while no message moves is taken to be in an endless loop."""

SILENT_SECONDS = 60
"""For so long no rank may be without work, however busy the machine is."""

DEEPEST_BACKWARD = 30
_DUMP = "(most recent call first):\n"


def write(path: Path, result: Result) -> None:
    """Whole or not at all, since another process polls for it."""
    path.with_suffix(".part").write_text(json.dumps(result))
    path.with_suffix(".part").rename(path)


def _log_to(path: Path) -> None:
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
        os.dup2(log, stream.fileno())


def _park() -> NoReturn:
    """A rank that exited would break its peers' connections, so it waits to be killed."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def _limit_backward_depth() -> None:
    backward, depth = torch.autograd.backward, 0

    def hand_on(*args: Any, **kwargs: Any) -> None:
        nonlocal depth
        if depth == DEEPEST_BACKWARD:
            raise EndlessBackward(f"{depth} backward passes, each inside the last")
        depth += 1
        try:
            backward(*args, **kwargs)
        finally:
            depth -= 1

    torch.autograd.backward = hand_on


def _rank(case: Case, rank: int, board: Board, folder: Path) -> NoReturn:
    _log_to(folder / f"rank{rank}.log")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank % 8))
    # A rank that is woken by a message does not preempt the sender, which saves switches.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2, all_threads=False)
    _limit_backward_depth()
    result: Result = {"outcome": "ok"}
    try:
        collectives.connect(Wire(board, folder, rank))
        if case.fixed_weights:
            weights.fix()
        stack.run(case)
        if case.fixed_weights:
            weights.save(folder / f"rank{rank}.weights")
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            traceback.print_exc()
            result = verdict.of_exception(error)
    sys.stdout.flush()
    write(folder / f"rank{rank}.json", result | {"time": time.time()})
    _park()


def _last_stack(log: Path) -> Result:
    """Where faulthandler last saw a rank."""
    dump = log.read_text(errors="replace").rpartition(_DUMP)[2].partition("\n\n")[0]
    return verdict.locate(verdict.parse_dump(dump))


def _standstill(stuck: dict[int, int], folder: Path, outcome: str, why: str) -> Result:
    for pid in stuck.values():
        os.kill(pid, signal.SIGUSR2)
    deadline, logs = time.monotonic() + SILENT_SECONDS, [folder / f"rank{rank}.log" for rank in stuck]
    while time.monotonic() < deadline and not all(_DUMP in log.read_text(errors="replace") for log in logs):
        time.sleep(0.05)
    time.sleep(0.3)  # for the rest of each dump
    places = {rank: _last_stack(folder / f"rank{rank}.log") for rank in stuck}
    waits = "; ".join(f"rank {rank} at {place['upstream']}" for rank, place in places.items())
    return {"outcome": outcome, **places[min(places)], "message": f"{why}: {waits}"}


def _computed(pid: int) -> float:
    """The CPU seconds of all of a process's threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _watch(pids: list[int], board: Board, folder: Path) -> Result | None:
    """The first failure."""
    running = dict(enumerate(pids))
    last_traffic, last_computed, worked_at = -1, -1.0, 0.0
    computed_then: dict[int, float] = {}
    while running:
        time.sleep(0.1)
        traffic = board.traffic()
        paths = {rank: folder / f"rank{rank}.json" for rank in running}
        reports: dict[int, Result] = {rank: json.loads(it.read_text()) for rank, it in paths.items() if it.exists()}
        failures = [(report.pop("time"), rank) for rank, report in reports.items() if report["outcome"] != "ok"]
        if failures:
            return reports[min(failures)[1]] | {"rank": min(failures)[1]}
        running = {rank: pid for rank, pid in running.items() if rank not in reports}
        computed = {rank: _computed(pid) for rank, pid in running.items()}
        if traffic != last_traffic:
            last_traffic, computed_then = traffic, computed
        if sum(computed.values()) != last_computed:
            last_computed, worked_at = sum(computed.values()), time.monotonic()
        for rank, pid in running.items():
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                where = _last_stack(folder / f"rank{rank}.log")
                return {"outcome": "harness", **where, "rank": rank, "message": "the process died without an exception"}
            if computed[rank] - computed_then[rank] > ENDLESS_CPU_SECONDS:
                return _standstill({rank: pid}, folder, "hang", f"still computing after {ENDLESS_CPU_SECONDS} s")
        if running and all(map(board.is_stuck, running)) and board.traffic() == traffic:
            return _standstill(running, folder, "hang", "deadlock")
        if running and time.monotonic() - worked_at > SILENT_SECONDS:
            return _standstill(running, folder, "harness", f"no work for {SILENT_SECONDS} s, but no deadlock")
    return None


def _cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return round(sum(usage.ru_utime + usage.ru_stime for usage in usages), 1)


def launch(case: Case, argv: list[str], folder: Path) -> Result:
    """Changes the process for good: call it in a fork."""
    _log_to(folder / "import.log")
    sys.argv = [case.entry, *argv]
    size = str(case.world_size)
    os.environ.update({"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size, "RANK": "0", "LOCAL_RANK": "0", **case.env})
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", TORCH_EXTENSIONS_DIR=str(folder / "extensions"))
    gc.disable()
    try:
        stack.load(case)
    except BaseException as error:
        traceback.print_exc()
        return verdict.of_exception(error)
    sys.stdout.flush()
    gc.freeze()  # or a collection in a rank would copy every page
    gc.enable()
    board, pids = Board(case.world_size), []
    for rank in range(case.world_size):
        pids.append(os.fork() or _rank(case, rank, board, folder))
    failure = _watch(pids, board, folder)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    for pid in pids:
        os.waitpid(pid, 0)
    log = "".join(path.read_text(errors="replace") for path in sorted(folder.glob("*.log")))
    result = verdict.doubted(failure, log) if failure else verdict.of_log(log) | {"undelivered": board.undelivered()}
    if case.fixed_weights and result["outcome"] == "ok":
        result["weights"] = weights.changes(folder)
    return result | {"cpu_seconds": _cpu_seconds()}
