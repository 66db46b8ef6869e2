"""Objects and packages that accept any use, in place of those that need a device."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

# The labels of the stand-ins that were called, so that a case which leans on one can be told.
USED: set[str] = set()


def module(name: str) -> Any:
    """Upstream and PyTorch are imported through this, so that type checking needs neither."""
    return importlib.import_module(name)


def nothing(*args: object, **options: object) -> None:
    pass


def returning(value: object) -> Callable[..., Any]:
    return lambda *args, **options: value


def refuse_special(name: str) -> None:
    if name.startswith("__"):
        raise AttributeError(name)


class StandInType(type):
    label: str

    def __getattr__(cls, name: str) -> Any:
        refuse_special(name)
        setattr(cls, name, stand_in(f"{cls.label}.{name}"))
        return getattr(cls, name)

    def __getitem__(cls, key: object) -> StandInType:
        return cls

    def __iter__(cls) -> Iterator[None]:
        return iter(())


class StandIn(metaclass=StandInType):
    """Unlike a mock, this can be a base class, a decorator and a type in isinstance."""

    label = "stand-in"

    def __new__(cls, *args: object, **options: object) -> StandIn:
        USED.add(cls.label)
        return object.__new__(cls)

    def __init__(self, *args: object, **options: object) -> None:
        pass

    def __call__(self, *args: object, **options: object) -> object:
        return args[0] if len(args) == 1 and isinstance(args[0], FunctionType) else self

    def __getattr__(self, name: str) -> StandIn:
        refuse_special(name)
        return self

    def __iter__(self) -> Iterator[None]:
        return iter(())

    def __enter__(self) -> StandIn:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __repr__(self) -> str:
        return f"<stand-in {self.label}>"


def stand_in(label: str) -> Any:
    return StandInType("StandIn", (StandIn,), {"label": label})


class Packages(MetaPathFinder, Loader):
    """Packages that have every submodule, and whose every attribute is `make` of its dotted name."""

    def __init__(self, names: Iterable[str], make: Callable[[str], object]) -> None:
        self.names = set(names)
        self.make = make

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in self.names else None

    def exec_module(self, package: ModuleType) -> None:
        def attribute(name: str) -> object:
            refuse_special(name)
            return vars(package).setdefault(name, self.make(f"{package.__name__}.{name}"))

        vars(package)["__getattr__"] = attribute
