"""Where the checkouts on PYTHONPATH are."""

from __future__ import annotations

import importlib.machinery
from functools import cache
from pathlib import Path

REPOSITORIES = {"megatron": "Megatron-LM", "mindspeed": "MindSpeed", "mindspeed-llm": "MindSpeed-LLM"}
"""Each stack needs the repositories up to its own."""


@cache
def root_of(stack_name: str) -> Path | None:
    spec = importlib.machinery.PathFinder.find_spec(stack_name.replace("-", "_"))
    folders = spec and spec.submodule_search_locations
    return Path(next(iter(folders))).parent if folders else None


def require(stack_name: str) -> None:
    if stack_name not in REPOSITORIES:
        raise ValueError(f"there is no stack {stack_name}; choose from {', '.join(REPOSITORIES)}")
    for name, repository in REPOSITORIES.items():
        if not root_of(name):
            raise ValueError(f"{name} is not importable: put a checkout of {repository} on PYTHONPATH")
        if name == stack_name:
            return


def script_of(stack_name: str, entry: str) -> str:
    """MindSpeed has no entry scripts of its own."""
    return f"{root_of('megatron' if stack_name == 'mindspeed' else stack_name)}/{entry}"


def place_of(path: str) -> str | None:
    """An upstream file's name, from its repository's on."""
    return next((f"{repository}/{Path(path).relative_to(root)}" for name, repository in REPOSITORIES.items()
                 if (root := root_of(name)) and Path(path).is_relative_to(root)), None)
