#!/usr/bin/env python3
"""Prints a release's tools.json: the flags of its checkpoint converters and its data preprocessor.

Usage: tool_flags.py NAME CHECKOUT > releases/NAME@VERSION/tools.json

It reads the Python as text and imports nothing, so it needs none of the release's dependencies.
"""

from __future__ import annotations

import ast
import json
import sys
from pathlib import Path
from typing import Any, Dict

Json = Dict[str, Any]

FILES = {
    "megatron": ["tools/checkpoint/convert.py", "tools/checkpoint/loader_*.py", "tools/checkpoint/saver_*.py",
                 "tools/preprocess_data.py"],
    "mindspeed": ["tools/preprocess_data.py"],
    "mindspeed-llm": ["convert_ckpt.py", "convert_ckpt_v2.py", "mindspeed_llm/tasks/checkpoint/loader_*.py",
                      "mindspeed_llm/tasks/checkpoint/saver.py", "preprocess_data.py"],
}
TYPES = {"str": "str", "int": "int", "float": "float", "bool": "bool", "json.loads": "json"}
# The trainer's functions that a tool calls, and the groups of flags.json that they add.
SHARED_GROUPS = {"_add_tokenizer_args": "tokenizer"}


def literal(node: ast.expr | None) -> Any:
    try:
        return None if node is None else ast.literal_eval(node)
    except ValueError:
        return None


def flag_from(call: ast.Call) -> Json:
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    names = [ast.literal_eval(name) for name in call.args]
    flag: Json = {"names": names}
    action = literal(options.get("action"))
    if action is not None:
        return {**flag, "sets": {"store_true": True, "store_false": False}[action]}
    flag["type"] = TYPES.get(ast.unparse(options["type"]), "special") if "type" in options else "str"
    for key in ("nargs", "choices", "default", "required"):
        if literal(options.get(key)) not in (None, []):
            flag[key] = literal(options[key])
    return flag


def file_from(path: Path) -> Json:
    tree = ast.parse(path.read_text(encoding="utf-8"))
    calls: dict[str, list[ast.Call]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            calls.setdefault(ast.unparse(node.func).rpartition(".")[2], []).append(node)
    drops_rest = any(isinstance(node, ast.Assign) and node.value in calls.get("parse_known_args", [])
                     and ast.unparse(node.targets[0]).endswith(", _)") for node in ast.walk(tree))
    parsers = calls.get("ArgumentParser", [])
    return {
        "abbreviates": any(all(option.arg != "allow_abbrev" for option in parser.keywords) for parser in parsers),
        "ignores_unknown": drops_rest and "parse_args" not in calls,
        "groups": [group for function, group in SHARED_GROUPS.items() if function in calls],
        "flags": [flag_from(call) for call in sorted(calls.get("add_argument", []), key=lambda call: call.lineno)],
    }


def dump(name: str, checkout: Path) -> str:
    parts = []
    for path in (path for pattern in FILES[name] for path in sorted(checkout.glob(pattern))):
        file = file_from(path)
        rows = ",\n".join(f"   {json.dumps(flag, ensure_ascii=False)}" for flag in file.pop("flags"))
        if rows:
            parts.append(f' "{path.relative_to(checkout)}": {json.dumps(file)[:-1]}, "flags": [\n{rows}]}}')
    return "{\n" + ",\n".join(parts) + "\n}"


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in FILES:
        sys.exit(__doc__)
    print(dump(sys.argv[1], Path(sys.argv[2])))
