"""Reads from a Python file which names each statement depends on."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# A MindSpeed feature checks its own flag through these, without spelling its name.
FEATURE_CHECKS = {"incompatible_check", "dependency_check"}
# In a longer function, the other names say little about one statement.
MOST_LINES_IN_SCOPE = 130


@dataclass(frozen=True)
class Statement:
    path: str
    lines: range
    function: str
    # Its own names and strings, and those of the conditions around it.
    reads: frozenset[str]
    # Those of its whole function.
    nearby: frozenset[str]
    # Whether it is there to stop the job.
    is_check: bool
    is_assignment: bool


def words_in(node: ast.AST) -> frozenset[str]:
    words = (getattr(part, "attr", None) or getattr(part, "id", None) or getattr(part, "value", None)
             for part in ast.walk(node))
    return frozenset(word for word in words if isinstance(word, str) and word.isidentifier())


def feature_flag(definition: ast.ClassDef) -> frozenset[str]:
    """A MindSpeed feature hands its flag to the constructor of its base."""
    for call in ast.walk(definition):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "__init__":
            for given in [*call.args, *(keyword.value for keyword in call.keywords)][:1]:
                if isinstance(given, ast.Constant) and isinstance(given.value, str):
                    return frozenset({given.value.replace("-", "_")})
    return frozenset()


@cache
def tree_of(path: str) -> ast.Module:
    return ast.parse(Path(path).read_bytes())


@cache
def statements_in(path: str) -> list[Statement]:
    """A compound statement comes before those inside it."""
    none: frozenset[str] = frozenset()

    def walk(parent: ast.AST, function: str, nearby: frozenset[str], feature: frozenset[str],
             conditions: frozenset[str]) -> Iterator[Statement]:
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, (ast.stmt, ast.ExceptHandler)):
                continue
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            if isinstance(node, ast.ClassDef):
                yield from walk(node, function, none, feature_flag(node), none)
            elif isinstance(node, ast.FunctionDef):
                scope = words_in(node) | feature if len(lines) < MOST_LINES_IN_SCOPE else none
                yield from walk(node, node.name, scope, feature, none)
            else:
                own = none if isinstance(node, ast.Raise) else words_in(getattr(node, "test", node))
                reads = conditions | own | (feature if own & {"feature_name", *FEATURE_CHECKS} else none)
                is_check = isinstance(node, (ast.Assert, ast.Raise)) or (
                    isinstance(node, ast.Expr) and bool(own & FEATURE_CHECKS))
                yield Statement(path, lines, function, reads, nearby, is_check, isinstance(node, ast.Assign))
                yield from walk(node, function, nearby, feature, reads if isinstance(node, ast.If) else conditions)

    return list(walk(tree_of(path), "", none, none, none))


@cache
def statement_at(path: str, line: int) -> Statement | None:
    return next((statement for statement in reversed(statements_in(path)) if line in statement.lines), None)


def constants_in(path: str) -> Iterator[tuple[frozenset[str], list[object]]]:
    """The names and the constants of each comparison."""
    for node in ast.walk(tree_of(path)):
        if isinstance(node, ast.Compare):
            yield words_in(node), [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
