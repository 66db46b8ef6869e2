"""Keeps what upstream does to its process away from the next config."""

from __future__ import annotations

import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from typing import TextIO, TypeVar

Result = TypeVar("Result")


def forked(work: Callable[[], Result], seconds: int = 0) -> Result:
    """Raises ChildProcessError if the work fails, crashes or takes longer than `seconds`."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.close(reader)
            signal.alarm(seconds)
            with os.fdopen(writer, "wb") as pipe:
                try:
                    pickle.dump((work(), None), pipe)
                except BaseException:
                    pickle.dump((None, traceback.format_exc()), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        data = pipe.read()
    status = os.waitpid(child, 0)[1]
    result: Result
    result, failure = pickle.loads(data) if data else (None, f"the child ended with wait status {status}")
    if failure:
        raise ChildProcessError(failure)
    return result


def take_output() -> TextIO:
    """Returns standard output for our own use. What upstream prints is dropped."""
    ours = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")
    os.dup2(sys.stdout.fileno(), 1)
    return ours
