"""The fingerprint of a cited piece of upstream's source. It needs only the text, and nothing is imported or run.

docs/architecture.md defines it. A change here changes every record in releases/.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterator, Sequence

TOKEN = re.compile(
    r"""(?P<skip>[ \t\f]+ | \#[^\n]* | \\\n)
      | (?P<string>'''(?:\\.|[^\\])*?''' | \"\"\"(?:\\.|[^\\])*?\"\"\" | '(?:\\.|[^\\'\n])*' | "(?:\\.|[^\\"\n])*")
      | \w+ | .""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")
CLAUSES = ("elif", "else", "except", "finally")


@dataclass
class Line:
    """A logical line, with the block under it."""

    tokens: list[str]
    block: list[Line] = field(default_factory=list)


def logical_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """The column and the tokens of each. A string's token is its content in double quotes."""
    tokens: list[str] = []
    depth = start = column = 0
    for match in TOKEN.finditer(text + "\n"):
        token = match.group()
        if token == "\n":
            if tokens and depth == 0:
                yield column, tokens
                tokens = []
            start = match.end()
        elif match.lastgroup != "skip":
            if not tokens:
                column = match.start() - start
            if match.lastgroup == "string":
                quotes = 3 if token.startswith(token[0] * 3) else 1
                token = f'"{token[quotes:-quotes]}"'
            elif token in OPENERS:
                depth += 1
            elif token in CLOSERS:
                depth = max(depth - 1, 0)
                if tokens[-1:] == [","]:
                    tokens.pop()
            tokens.append(token)


def without_message(tokens: list[str]) -> list[str]:
    """A reworded check is the same check."""
    if tokens[0] == "raise":
        return tokens[:tokens.index("(")] if "(" in tokens else tokens
    if tokens[0] == "assert":
        depth = 0
        for index, token in enumerate(tokens):
            depth += (token in OPENERS) - (token in CLOSERS)
            if token == "," and depth == 0:
                return tokens[:index]
    return tokens


def parse(text: str) -> list[Line]:
    module = Line([])
    open_lines = [(-1, module)]
    for column, tokens in logical_lines(text):
        if all(token.startswith('"') for token in tokens):
            continue
        while open_lines[-1][0] >= column:
            open_lines.pop()
        line = Line(without_message(tokens))
        open_lines[-1][1].block.append(line)
        open_lines.append((column, line))
    return module.block


def definitions(block: list[Line], wanted: Sequence[str], outer: tuple[str, ...] = ()) -> Iterator[Line]:
    """The functions and classes whose dotted name ends with the wanted names."""
    for line in block:
        path = (*outer, line.tokens[1]) if line.tokens[0] in ("def", "class") and len(line.tokens) > 1 else outer
        if path != outer and path[-len(wanted):] == tuple(wanted):
            yield line
        else:
            yield from definitions(line.block, wanted, path)


def flattened(block: list[Line]) -> Iterator[str]:
    for line in block:
        yield from (*line.tokens, "\n", *flattened(line.block), "\r")


def statements(block: list[Line]) -> list[list[Line]]:
    """An `if` makes one statement with its `elif` and `else`."""
    found: list[list[Line]] = []
    for line in block:
        if line.tokens[0] in CLAUSES and found:
            found[-1].append(line)
        else:
            found.append([line])
    return found


def digest(tokens: Sequence[str]) -> str:
    """64-bit FNV-1a."""
    state = 0xCBF29CE484222325
    for byte in " ".join(tokens).encode("utf-8"):
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return f"{state:016x}"


def fingerprint_of_code(module: list[Line], symbol: str, names: Sequence[str] = ()) -> str | None:
    """An empty symbol means the whole module. None if there is no such symbol, or if one of the names is not in it."""
    cited = list(definitions(module, symbol.split("."))) if symbol else module
    if names:
        parts = statements([line for definition in cited for line in definition.block] if symbol else module)
        cited = [line for part in parts if not set(names).isdisjoint(flattened(part)) for line in part]
    tokens = list(flattened(cited))
    return digest(tokens) if tokens and set(names) <= set(tokens) else None


def fingerprint_of_document(text: str) -> str:
    return digest(re.findall(r"\S+", text, re.ASCII))
