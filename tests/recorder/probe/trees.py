"""Where upstream's code is, and where in it a config stopped."""

from __future__ import annotations

import importlib.util
import traceback
from pathlib import Path

from cases.record import Stop
from cases.search import Line
from cases.statements import FEATURE_CHECKS, statement_at

# Each stack has the packages up to its own.
REPOSITORIES = {"megatron": "Megatron-LM", "mindspeed": "MindSpeed", "mindspeed_llm": "MindSpeed-LLM"}
# A stop in one of these is its caller's.
HELPERS = {*FEATURE_CHECKS, "_check_arg_is_not_none", "divide", "ensure_divisibility", "ensure_valid", "check_equal",
           "check_divisible", "check_divisible_by_zero", "set_patch_func", "register_patch"}


class Refused(BaseException):
    """Takes the place of argparse's exit, to keep its message."""


class Trees:
    def __init__(self, stack: str) -> None:
        self.roots: dict[str, Path] = {}
        for package, repository in REPOSITORIES.items():
            spec = importlib.util.find_spec(package)
            if spec is None or not spec.submodule_search_locations:
                raise ValueError(f"{package} is not importable: put a checkout of {repository} on PYTHONPATH")
            self.roots[repository] = Path(next(iter(spec.submodule_search_locations))).parent
            if stack.startswith(package.replace("_", "-") + "@"):
                break
        self.prefixes = tuple(f"{root}/" for root in self.roots.values())

    def lines_of(self, error: BaseException) -> list[tuple[str, Line]]:
        """The functions and lines of upstream in a traceback, the innermost last."""
        return [(frame.f_code.co_name, (frame.f_code.co_filename, line))
                for frame, line in traceback.walk_tb(error.__traceback__)
                if frame.f_code.co_filename.startswith(self.prefixes)]

    def line_of(self, error: BaseException) -> Line | None:
        return next((line for function, line in reversed(self.lines_of(error)) if function not in HELPERS), None)

    def stop(self, phase: str, error: BaseException) -> Stop:
        innermost = list(traceback.walk_tb(error.__traceback__))[-1][0].f_code.co_filename
        # A check in the handler of a failed import holds only where that package is missing.
        cause = error.__context__ if isinstance(error.__context__, ImportError) else error
        stop = Stop(phase=phase, site="", kind=type(cause).__name__, message=str(error)[:400], reads=[], is_check=False,
                    raised_upstream=innermost.startswith(self.prefixes) or isinstance(error, SystemExit))
        line = self.line_of(error)
        if isinstance(error, Refused):
            stop["phase"], stop["site"] = "parse", "argparse"
        elif line is None:
            stop["phase"] = "recorder"
        else:
            path = Path(line[0])
            stop["site"] = next(f"{name}/{path.relative_to(root)}:{line[1]}"
                                for name, root in reversed(self.roots.items()) if path.is_relative_to(root))
            if statement := statement_at(*line):
                stop["reads"], stop["is_check"] = sorted(statement.reads), statement.is_check
        return stop
