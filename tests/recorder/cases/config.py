"""One launch to ask a stack about."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Json = dict[str, Any]
Words = tuple[str, ...]

CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"


def flags_in(argv: Iterable[str]) -> dict[str, Words]:
    """The words after each flag. The last use of a flag wins."""
    flags: dict[str, Words] = {}
    name = ""
    for word in argv:
        if word.startswith("--"):
            name, has_value, value = word.partition("=")
            flags[name] = (value,) if has_value else ()
        elif name:
            flags[name] += (word,)
    return flags


@dataclass(frozen=True)
class Config:
    flags: Mapping[str, Words]
    world_size: int = 8
    env: Mapping[str, str] = field(default_factory=lambda: {CONNECTIONS: "1"})

    @property
    def argv(self) -> list[str]:
        return [word for name, words in self.flags.items() for word in (name, *words)]

    def changed(self, changes: Mapping[str, Words | None]) -> Config:
        """None takes a flag away."""
        flags = dict[str, Words | None](self.flags) | dict(changes)
        return replace(self, flags={name: words for name, words in flags.items() if words is not None})

    def plus(self, text: str) -> Config:
        return self.changed(flags_in(text.split()))

    def differences(self, other: Config) -> list[str]:
        return [name for name in {**self.flags, **other.flags} if self.flags.get(name) != other.flags.get(name)]

    def as_json(self, stack: str) -> Json:
        return {"stack": stack, "world_size": self.world_size, "env": dict(self.env), "argv": self.argv}


def base_config(stack: str) -> Config:
    """A small model that every release accepts."""
    return Config({}).plus("""
        --num-layers 8 --hidden-size 1024 --ffn-hidden-size 4096 --num-attention-heads 16 --seq-length 4096
        --max-position-embeddings 4096 --micro-batch-size 1 --global-batch-size 32 --train-iters 100 --lr 1e-4
        --min-lr 1e-5 --bf16 --tokenizer-type NullTokenizer --vocab-size 32000 --mock-data --transformer-impl local
        """ + ("--use-mcore-models" if stack.startswith("mindspeed-llm") else ""))
