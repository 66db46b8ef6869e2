"""Gives each case a fresh folder, and each of its launches a fresh process."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import tempfile
import time
import traceback
from pathlib import Path

from ..case import Case
from . import fixtures, launch
from .verdict import Result


def _isolated(case: Case, argv: list[str], folder: Path, limit: float) -> Result:
    """Runs a launch in a process group of its own, and ends that group."""
    folder.mkdir()
    report = folder / "result.json"
    pid = os.fork()
    if not pid:
        try:
            os.setpgid(0, 0)
            os.chdir(folder.parent)
            launch.write(report, launch.launch(case, argv, folder))
        except BaseException:
            launch.write(report, {"outcome": "harness", "message": traceback.format_exc()[-600:]})
        finally:
            os._exit(0)
    deadline = time.monotonic() + limit
    try:
        while time.monotonic() < deadline and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(0.05)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    if not report.exists():
        return {"outcome": "harness", "message": f"no result in {limit:g} s, and no sign of a deadlock"}
    result: Result = json.loads(report.read_text())
    return result


def run(case: Case, limit: float, logs: Path | None) -> Result:
    """The result of the last launch, or of the first that does not finish."""
    with tempfile.TemporaryDirectory(prefix="trainsteps-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        fixtures.write(folder, case.argv)
        for index, argv in enumerate([*case.after, case.argv]):
            result = _isolated(case, argv, folder / f"launch{index}", limit) | {"launch": index}
            if result["outcome"] != "ok":
                break
        if logs:
            for log in folder.glob("launch*/*.log"):
                (logs / log.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(log, logs / log.parent.name)
    return result
