"""What a run's result means, and the recorded case that it gives."""

from __future__ import annotations

from collections.abc import Callable

from ..case import Case, Json

Runner = Callable[[Case], Json]


def trains(result: Json) -> bool:
    """A job whose steps are all skipped, or whose loss is not a number, ends well and has not trained."""
    return result["outcome"] == "ok" and result["finite"] and bool(result["losses"] or not result["iterations"])


def fails(result: Json) -> bool:
    return result["outcome"] != "harness" and not trains(result)


def cause_of(result: Json) -> str:
    """The same for failures that are likely to be of one kind."""
    if result["outcome"] == "ok":
        return "trains" if trains(result) else "no finite loss"
    return f"{result['outcome']} in {result.get('step')} at {result.get('upstream')}"


def describe(result: Json) -> str:
    if result["outcome"] == "ok":
        return f"{cause_of(result)} {result['losses']}"
    return f"{cause_of(result)}: {result.get('exception', '')} {result['message'][-200:]!r}"


def _twin_differs_in_flags_only(row: Json) -> bool:
    return Case.from_json(row["twin"] | {"argv": row["argv"]}) == Case.from_json(row)


def recorded_twin(row: Json) -> Json | None:
    """The twin of a pair that shows a rule, as a case of its own where it cannot be the other's `mended`."""
    if "comparison" not in row or "rule" not in row or _twin_differs_in_flags_only(row):
        return None
    twin = Case.from_json(row["twin"] | {"fixed_weights": False}).as_json()
    return ({"id": f"{row['id']}-twin"} if "id" in row else {}) | twin | {"quiet": [row["rule"]], "outcome": "trains"}


def recorded(row: Json) -> Json | None:
    """A row of `run`, `compare` or `search` as a conformance case. None of upstream's text is kept."""
    result, case = row["result"], Case.from_json(row)
    if result["outcome"] == "harness":
        return None
    launches = [*case.after, case.argv][:result["launch"] + 1]
    kept = {key: row[key] for key in ("id", "rule", "quiet", "blame", "mended", "warning_will_do") if key in row}
    kept |= Case.from_json(row | {"argv": launches[-1], "after": launches[:-1], "fixed_weights": False}).as_json()
    if "comparison" in row:
        kept |= {key: row["comparison"][key] for key in ("differs", "measured")}
        if "rule" in row and _twin_differs_in_flags_only(row):
            kept["mended"] = row["twin"]["argv"]
    if trains(result):
        return kept | {"outcome": "trains"}
    return {"blame": []} | kept | {"outcome": "fails", "step": result.get("step"), "upstream": result.get("upstream")}
