"""Runs many generated programs against the evaluator, and prints each failure with all that it takes."""

import argparse
import os
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from tests.differential import tally
from tests.differential.case import Case
from tests.differential.checks import CHECKS
from tests.differential.definitions import KINDS
from tests.differential.examiner import Examiner
from tests.differential.generator import generate, with_one_build
from tests.differential.shrink import shrink

# Without `--check`, every program's values are checked, and one in so many meets each other check.
_ONE_IN = 64


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    add = parser.add_argument
    add("--programs", type=int, default=100, help="how many to run")
    add("--seed", type=int, default=0, help="the first one's seed; each next program has the next")
    add(
        "--check",
        choices=CHECKS,
        help=f"hold each program to this alone; by default one in {_ONE_IN} meets it",
    )
    add("--kind", choices=KINDS, help="give every program a definition of this kind")
    add("--no-compile", action="store_true", help="leave out machine code, and use only the evaluator")
    add("--replay", type=Path, metavar="FILE", help="run a case that --save wrote, and no other")
    add("--save", type=Path, metavar="DIR", help="write each failing case there")
    add("--shrink", type=float, default=0, metavar="SECONDS", help="spend this on cutting down a failure")
    add("--log", type=Path, metavar="FILE", help="add this run's counts to that file, and report its totals")
    add("--repeats", type=int, default=3, help="how many failures of one kind to show")
    add("--patience", type=float, default=120, metavar="SECONDS", help="when a program counts as hung")
    return parser.parse_args()


def _cases(options, check, seeds):
    if options.replay:
        if check == (options.check or "values"):
            yield options.replay.stem, Case.from_json(options.replay.read_text())
    elif options.check in (None, check):
        is_sample = options.check is None and check != "values"
        for seed in (seed for seed in seeds if not (is_sample and seed % _ONE_IN)):
            case = generate(random := Random(seed), options.kind)
            yield f"{check}-{seed}", with_one_build(case, random) if check == "values" else case


def _examined(options, check, cases):
    examine, counts = Examiner(check, options.patience), tally.Tally()
    for name, case in cases:
        counts.programs += 1
        before = examine.reached.copy()
        if (failure := examine(case)) is None:
            counts.reached += examine.reached - before
            continue
        counts.failed[kind := f"{failure.part}: {failure.kind}"] += 1
        is_shown = counts.failed[kind] <= options.repeats
        failure = shrink(failure, examine, options.shrink) if is_shown else failure
        print(f"==== {name}: {failure if is_shown else kind}\n", flush=True)
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            (options.save / f"{name}.json").write_text(failure.case.to_json())
    examine.stop()
    return counts


def main():
    options = _options()
    seeds = range(options.seed, options.seed + options.programs)
    tallies = {}
    with TemporaryDirectory() as cache:
        os.environ.setdefault("EINC_CACHE_DIR", cache)
        for name, ways in CHECKS.items():
            check = ways[not options.no_compile]
            if check and (counts := _examined(options, check, _cases(options, name, seeds))).programs:
                tallies[name] = counts
    if options.log and tallies:
        tally.append(options.log, seeds, tallies)
    print(*tally.lines(tally.totals(options.log) if options.log else tallies), sep="\n")
    return int(any(counts.failed for counts in tallies.values()))


if __name__ == "__main__":
    sys.exit(main())
