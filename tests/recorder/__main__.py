"""Records what a real stack does at start-up, and compares trainplan with it. See README.md."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cache, partial
from random import Random
from typing import TYPE_CHECKING, TextIO

from cases.catalogue import Catalogue, dump_parser
from cases.compare import dispute, faults
from cases.config import Json
from cases.export import cases_from
from cases.search import Drawn, Search
from cases.shapes import Shapes
from cases.starts import starts_for
from probe.process import take_output
from probe.trees import Trees

if TYPE_CHECKING:
    from probe.driver import Driver

catalogue_of = cache(Catalogue)


def say(message: str) -> None:
    print(message, file=sys.__stderr__)


def read_rows() -> list[Json]:
    return [json.loads(line) for line in sys.stdin if line.strip()]


@contextmanager
def driver_for(stack: str) -> Iterator[Driver]:
    """Some configs make upstream write files, so it runs in a scratch folder."""
    Trees(stack)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if stack.startswith("megatron@"):
            from probe.gpu import Megatron
            yield Megatron(stack)
        else:
            from probe.npu import MindSpeed
            yield MindSpeed(stack)


def write_configs(drawn: Iterator[Drawn], stack: str, label: str, out: TextIO) -> None:
    seen = set()
    for one in drawn:
        launch = one.config.as_json(stack)
        if (key := json.dumps(launch)) not in seen:
            seen.add(key)
            name = f"{stack}/{label}-{len(seen)}" + "-disputed" * one.is_disputed
            print(json.dumps({"id": name, **launch, "suspects": one.suspects}), file=out)


def run_flags(options: argparse.Namespace, out: TextIO) -> int:
    with driver_for(options.release) as driver:
        out.write(dump_parser(options.release, driver.parser()))
    return 0


def run_search(options: argparse.Namespace, out: TextIO) -> int:
    catalogue = catalogue_of(options.release)
    screen = partial(dispute, options.screen, catalogue) if options.screen else None
    with driver_for(options.release) as driver:
        judge = driver.judge()
        search = Search(catalogue, driver.checked_files(), judge, Random(options.seed), screen)
        drawn = search.draw(starts_for(catalogue), options.steps)
        write_configs(drawn, options.release, f"search-{options.seed}", out)
    say(search.progress())
    return 0


def run_shapes(options: argparse.Namespace, out: TextIO) -> int:
    configs = Shapes(catalogue_of(options.release), Random(options.seed)).draw(options.count)
    write_configs(map(Drawn, configs), options.release, f"shape-{options.seed}", out)
    return 0


def run_record(options: argparse.Namespace, out: TextIO) -> int:
    configs = read_rows()
    for config in configs:
        if config["stack"] != options.release:
            raise ValueError(f"{config['id']} is for {config['stack']}, not {options.release}")
    with driver_for(options.release) as driver:
        driver.record(configs, not options.no_model,
                      lambda config, ranks: print(json.dumps({**config, "ranks": ranks}), file=out))
    return 0


def run_export(options: argparse.Namespace, out: TextIO) -> int:
    records = read_rows()
    cases = [list(cases_from(record, catalogue_of(record["stack"]))) for record in records]
    out.writelines(json.dumps(case) + "\n" for some in cases for case in some)
    say(f"{cases.count([])} of {len(records)} records rest on a stand-in, and are left out")
    return 0


def run_compare(options: argparse.Namespace, out: TextIO) -> int:
    cases = read_rows()
    disagreements = 0
    for case in cases:
        try:
            found = faults(options.program, case, catalogue_of(case["stack"]))
        except ChildProcessError as error:
            found = [str(error)]
        if found:
            disagreements += 1
            say(f"{case['id']}: {'; '.join(found)}")
            print(json.dumps(case), file=out)
    say(f"{disagreements} of {len(cases)} cases disagree")
    return 1 if disagreements or not cases else 0


def release(text: str) -> str:
    if not re.fullmatch(r"(megatron|mindspeed|mindspeed-llm)@\d+\.\d+\.\d+", text):
        raise argparse.ArgumentTypeError("must be NAME@X.Y.Z, as in releases/releases.txt")
    return text


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tests/recorder", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: object, summary: str, takes_release: bool = True) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        if takes_release:
            command.add_argument("release", type=release, metavar="NAME@VERSION")
        return command

    add("flags", run_flags, "print the stack's parser, as flags.json")
    search = add("search", run_search, "draw configs on both sides of the stack's checks")
    search.add_argument("--seed", type=int, default=1)
    search.add_argument("--steps", type=int, default=3000, help="how often to aim at a check (default: 3000)")
    search.add_argument("--screen", type=lambda path: os.path.abspath(path), metavar="PROGRAM",
                        help="also keep the steps on which this trainplan seems to disagree")
    shapes = add("shapes", run_shapes, "draw models and pipelines")
    shapes.add_argument("--seed", type=int, default=1)
    shapes.add_argument("--count", type=int, default=100)
    record = add("record", run_record, "run the configs or cases on standard input through the stack")
    record.add_argument("--no-model", action="store_true", help="build no model, which is much faster on Ascend")
    add("export", run_export, "turn the records on standard input into cases", takes_release=False)
    compare = add("compare", run_compare, "print the cases on standard input that trainplan fails", takes_release=False)
    compare.add_argument("program", help="such as build/bin/trainplan")
    return parser


def main() -> int:
    options = command_line().parse_args()
    try:
        with take_output() as out:
            status: int = options.run(options, out)
            return status
    except (ValueError, OSError, ModuleNotFoundError) as error:
        say(f"recorder: {error}")
        return 2
    finally:
        sys.stderr = sys.__stderr__


if __name__ == "__main__":
    sys.exit(main())
