"""Runs real training steps on a CPU, and compares trainplan with them. See README.md."""

from __future__ import annotations

import argparse
import gc
import itertools
import json
import os
import signal
import sys
import tempfile
import warnings
from pathlib import Path

from .case import Case, Json
from .search import advice
from .search.compose import from_sketch
from .search.generator import Generator
from .search.hunt import Hunt
from .search.outcomes import Runner, describe, fails, recorded, recorded_twin, trains
from .search.program import Program
from .search.twins import compared, describe_comparison, pair_from


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def write(row: Json) -> None:
    print(json.dumps(row), flush=True)


def runner_for(options: argparse.Namespace) -> Runner:
    """Imports PyTorch and the stack, which takes seconds, once for all cases."""
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ.update(HF_HUB_OFFLINE="1", WANDB_MODE="disabled")
    # Bytecode is kept, because the trees are imported for every launch, but not inside them.
    sys.dont_write_bytecode = False
    sys.pycache_prefix = sys.pycache_prefix or f"{tempfile.gettempdir()}/trainsteps-bytecode-{os.getuid()}"
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    from .runner import isolation, stack

    stack.prepare(options.release)
    gc.freeze()
    numbers = itertools.count(1)
    return lambda case: isolation.run(case, options.limit, options.logs and options.logs / str(next(numbers)))


def verdict_of(program: Program, case: Case) -> str:
    return " ".join(f"{found['severity']}[{found['rule']}]" for found in program.findings(case)) or "clean"


def run(options: argparse.Namespace) -> int:
    rows = [json.loads(line) if line.startswith("{") else
            {"features": line.strip(), **from_sketch(options.release, line.split()).as_json()}
            for line in sys.stdin if line.strip()]
    runner = runner_for(options)
    for row in rows:
        case = Case.from_json(row | {"stack": options.release})
        if row.get("stack", case.stack).partition("@")[0] == case.stack_name:
            result = runner(case)
            write(row | case.as_json() | {"result": result})
            say(f"{row.get('id') or row.get('features')}\n    {verdict_of(options.program, case)}; {describe(result)}")
    return 0


def compare(options: argparse.Namespace) -> int:
    rows = [json.loads(line) if line.startswith("{") else {"pair": line.strip()} for line in sys.stdin if line.strip()]
    pairs = [pair_from(options.release, row["pair"]) for row in rows]
    runner = runner_for(options)
    results: dict[str, Json] = {}
    agreements = 0
    for row, (case, twin) in zip(rows, pairs):
        for job in (case, twin):
            result = results[repr(job)] = results.get(repr(job)) or runner(job)
            if not trains(result):
                outcome = f"{'the twin: ' * (job is twin)}{describe(result)}"
                break
        else:
            row["comparison"] = compared(case, results[repr(case)], result)
            outcome = describe_comparison(row["comparison"])
            agreements += not row["comparison"]["differs"]
        figures = {key: value for key, value in results[repr(case)].items() if key != "weights"}
        write(row | case.as_json() | {"twin": twin.as_json(), "result": figures})
        say(f"{row.get('id') or row['pair']}\n    {verdict_of(options.program, case)}; {outcome}")
    return int(agreements < len(rows))


def search(options: argparse.Namespace) -> int:
    generator = Generator(options.release, options.program, options.seed, options.required)
    for row in (json.loads(line) for path in options.avoid for line in path.read_text().splitlines()):
        if fails(row["result"]):
            generator.avoid(row["features"])
    hunt = Hunt(options.release, generator, runner_for(options))
    is_surprise = trains if options.refused else fails
    surprises = 0
    rows = hunt.refused_configs() if options.refused else hunt.clean_configs(minimizes=not options.whole)
    for number, row in enumerate(itertools.islice(rows, options.count), 1):
        write({"id": f"{options.release}/{'refused-' * options.refused}{options.seed}-{number}"} | row)
        surprises += is_surprise(row["result"])
        if is_surprise(row["result"]) or row["result"]["outcome"] == "harness":
            say(f"{number}: {row['features']} {row.get('rule', '')}\n    {describe(row['result'])}")
        if hunt.streak == options.until:
            break
    say(", ".join(f"{count} {what}" for what, count in hunt.counts.items()) + f"; the last {hunt.streak} trained")
    say_coverage(generator)
    return int(surprises > 0)


def say_coverage(generator: Generator) -> None:
    for size, name in ((2, "pairs"), (3, "triples")):
        say(f"{name}: {generator.covered(size)} drawn, {generator.given_up(size)} refused, "
            f"{generator.remaining(size)} still open")


def advise(options: argparse.Namespace) -> int:
    rows = (advice.of_rules(options.release, options.program, options.rules) if options.seed is None else
            advice.of_fit(options.release, options.program, options.seed))
    for row in itertools.islice(rows, options.count):
        write(row)
    return 0


def export(_: argparse.Namespace) -> int:
    for row in (json.loads(line) for line in sys.stdin if line.strip()):
        for case in filter(None, (recorded(row), recorded_twin(row))):
            write(case)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="trainsteps", description=__doc__)
    commands = parser.add_subparsers(required=True)
    asking = argparse.ArgumentParser(add_help=False)
    asking.add_argument("release", metavar="NAME@VERSION")
    asking.add_argument("--program", type=Program, default="build/bin/trainplan", help="the trainplan to ask")
    running = argparse.ArgumentParser(add_help=False, parents=[asking])
    running.add_argument("--logs", type=Path, help="keep each rank's output here, in a folder for each run")
    running.add_argument("--limit", type=float, default=300, help="seconds for one launch (default 300)")
    commands.add_parser("run", parents=[running], help="run the cases on standard input").set_defaults(do=run)
    commands.add_parser("compare", parents=[running], help="run the pairs on standard input from the same weights"
                        ).set_defaults(do=compare)
    searching = commands.add_parser("search", parents=[running], help="draw configs and run them")
    searching.add_argument("--seed", type=int, required=True)
    searching.add_argument("--count", type=int, help="stop after this many configs")
    searching.add_argument("--until", type=int, default=300, help="or when this many in a row train (default 300)")
    searching.add_argument("--with", dest="required", nargs="+", default=[], metavar="FEATURE",
                           help="give every config one of these features or groups")
    searching.add_argument("--avoid", nargs="+", default=[], type=Path, metavar="RESULTS",
                           help="do not draw what failed in these")
    searching.add_argument("--whole", action="store_true", help="do not minimize a failure, which takes a dozen runs")
    searching.add_argument("--refused", action="store_true", help="run what trainplan refuses, to find false errors")
    searching.set_defaults(do=search)
    advising = commands.add_parser("advice", parents=[asking], help="print the rules' examples and fixes as cases")
    advising.add_argument("--rules", nargs="+", default=[], metavar="RULE", help="only these")
    advising.add_argument("--fit", dest="seed", type=int, metavar="SEED", help="print proposals of `fit` instead")
    advising.add_argument("--count", type=int, help="stop after this many")
    advising.set_defaults(do=advise)
    commands.add_parser("export", help="turn results into conformance cases").set_defaults(do=export)
    options = parser.parse_args()
    status: int = options.do(options)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ValueError, OSError) as error:
        say(f"trainsteps: {error}")
        sys.exit(2)
