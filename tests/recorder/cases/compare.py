"""Holds a trainplan program to a case, as tests/conformance holds the library."""

from __future__ import annotations

import json
import math
import subprocess
from collections.abc import Iterator

from cases.catalogue import Catalogue
from cases.config import Config, Json
from cases.record import plain
from cases.search import Outcome
from cases.statements import statement_at

PHASES = ["parse", "patch", "validate", "model", "train"]


def ask(program: str, verb: str, launch: Json, through: str) -> Json:
    words = [program, verb, "--format", "json", "--stack", launch["stack"], "--world-size", str(launch["world_size"])]
    for name, value in launch["env"].items():
        words += ["--env", f"{name}={value}"]
    for later in PHASES[PHASES.index(through) + 1:]:
        words += ["--ignore", later]
    done = subprocess.run([*words, "--", *launch["argv"]], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not done.stdout.startswith("{"):
        raise ChildProcessError(f"{verb} ended with status {done.returncode}: {done.stderr.strip()[:300]}")
    answer: Json = json.loads(done.stdout)
    return answer


def findings(program: str, launch: Json, through: str, severity: str) -> list[Json]:
    report = ask(program, "check", launch, through)
    return [found for found in report["configs"][0]["diagnostics"] if found["severity"] == severity]


def is_same(wanted: object, got: object) -> bool:
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(map(is_same, wanted, got))
    if isinstance(wanted, bool) or isinstance(got, bool):
        return wanted is got
    if isinstance(wanted, float) and isinstance(got, (int, float)):
        return math.isclose(wanted, got, rel_tol=1e-12)
    return wanted == got


def plan_faults(expect: Json, plan: Json, catalogue: Catalogue) -> Iterator[str]:
    wanted = {**catalogue.defaults, **expect["args"]} if "args" in expect else {}
    pairs = {name: (value, plan["args"].get(name, "(absent)")) for name, value in wanted.items()}
    stages, groups = plan["stages"] or [], plan["groups"] or {}
    for key in expect.keys() & {"layers", "noop"}:
        pairs[key] = expect[key], [[chunk[key] for chunk in stage["chunks"]] for stage in stages]
    for key in expect.keys() & {"parameters", "swap_policy"}:
        pairs[key] = expect[key], [stage[key] for stage in stages]
    for kind, members in expect["groups"].items():
        pairs[f"{kind} group"] = members, next((group for group in groups.get(kind, []) if 0 in group), None)
    pairs["num_microbatches"] = expect["num_microbatches"], plan["parallel"]["num_microbatches"]
    for name, (value, got) in sorted(pairs.items()):
        if not is_same(value, got):
            yield f"{name}: expected {json.dumps(value)}, got {json.dumps(got)}"


def faults(program: str, case: Json, catalogue: Catalogue) -> list[str]:
    expect, through = case["expect"], case["expect"]["through"]
    errors = findings(program, case, through, "error")
    if expect["verdict"] == "reject":
        if any(not expect["blame"] or set(error["flags"]) & set(expect["blame"]) for error in errors):
            return []
        others = "".join(f", not for {error['rule']}" for error in errors)
        return [f"the stack stops at {expect['upstream']}{others}"]
    if errors:
        return [f"false error {error['rule']}: {error['message']}" for error in errors]
    unwarned = [f"no warning names {flag}" for flag in expect.get("warn", [])
                if not any(flag in found["flags"] for found in findings(program, case, through, "warning"))]
    return [*unwarned, *plan_faults(expect, ask(program, "plan", case, through), catalogue)]


def dispute(program: str, catalogue: Catalogue, config: Config, outcome: Outcome) -> str:
    """A quick comparison with what the search saw. The answer is the same for disagreements of one kind."""
    launch = config.as_json(catalogue.stack)
    try:
        errors = findings(program, launch, "validate", "error")
        if isinstance(outcome, tuple):
            read = catalogue.names_behind(check.reads if (check := statement_at(*outcome)) else [])
            return "" if any(not read or read & set(error["flags"]) for error in errors) else f"missed {outcome}"
        if errors:
            return f"false error {errors[0]['rule']}"
        args = ask(program, "plan", launch, "validate")["args"]
    except ChildProcessError as error:
        return str(error)
    return next((f"wrong {name}" for name in catalogue.defaults if name in outcome
                 and outcome[name] != args.get(name) and not is_same(plain(outcome[name]), args.get(name))), "")
