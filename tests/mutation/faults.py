"""Small, plausible mistakes in the analysis and the schedules. Each leaves most programs right."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    """`wrong` takes the place of `right` in a file of `compiler/`. `nearest` are the tests to try first."""

    name: str
    file: str
    right: str
    wrong: str
    nearest: str


FAULTS = [
    Fault(
        "a read one past the end counts as in bounds",
        "analysis/bounds.py",
        "between(low, subscript(axis), high - 1)",
        "between(low, subscript(axis), high)",
        "analysis",
    ),
    Fault(
        "a read one step ahead counts as not forward",
        "analysis/dependences.py",
        "back.constant >= 0 if is_fixed",
        "back.constant >= -1 if is_fixed",
        "analysis",
    ),
    Fault(
        "a condition guards its `else` branch too",
        "analysis/sites.py",
        "yield otherwise, renaming, path.given(negate(taken))",
        "yield otherwise, renaming, path.given(taken)",
        "analysis",
    ),
    Fault(
        "the earlier of two filtered clauses wins",
        "analysis/clauses.py",
        "for clause in reversed(layer.clauses):",
        "for clause in sorted(layer.clauses, key=lambda clause: clause.where is not None):",
        "analysis",
    ),
    Fault(
        "the proofs forget that narrow integers wrap",
        "analysis/terms.py",
        "if self.magnitude(value) <= min(-low, high):",
        'if dtype != "i64" or self.magnitude(value) <= min(-low, high):',
        "analysis",
    ),
    Fault(
        "a ring is one row short",
        "lower/storage.py",
        "length = _power_of_two(rows)",
        'length = _power_of_two(build.op("sub", rows, integer(1)))',
        "backend/test_histories.py",
    ),
    Fault(
        "a step overwrites cells that it has yet to read",
        "lower/storage.py",
        "inside and _overwrites_safely(context, loop, axis, uses)",
        "inside",
        "backend/test_histories.py",
    ),
    Fault(
        "`until` skips ahead before its rings have settled",
        "lower/storage.py",
        'build.op("add", greatest(lengths), integer(2))',
        "integer(1)",
        "backend/test_histories.py",
    ),
    Fault(
        "a trapezoid ignores the reach of a step's later fields",
        "lower/trapezoids.py",
        "slope = offsets[-1] + reach",
        "slope = reach",
        "backend/test_trapezoids.py",
    ),
    Fault(
        "a part of a shared scan that began from a wrong state is kept",
        "lower/prefixes.py",
        'needed = build.all_of([self.forgets, exists, build.op("not", same)])',
        "needed = FALSE",
        "backend/test_sections_and_parts.py",
    ),
    Fault(
        "a strip of a table waits for too little of the strip above",
        "lower/pipelining.py",
        'wait = Await(Read(name, (first - height,), "i64"), stop)',
        'wait = Await(Read(name, (first - height,), "i64"), start)',
        "backend/test_antidiagonals.py",
    ),
    Fault(
        "the stretch without checks is one position too long",
        "lower/thresholds.py",
        'build.op("add", gap.rest, integer(1)) for gap in gaps',
        'build.op("add", gap.rest, integer(2)) for gap in gaps',
        "backend/test_stretches.py",
    ),
]
