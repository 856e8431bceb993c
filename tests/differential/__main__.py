"""Runs many generated programs against the evaluator, and prints each failure with all that it takes."""

import argparse
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from random import Random

from tests.differential.backward import check_backward
from tests.differential.case import Case
from tests.differential.compare import check_analysis, check_compiled
from tests.differential.examiner import Examiner
from tests.differential.generator import generate
from tests.differential.reach import SCHEDULES
from tests.differential.shrink import shrink
from tests.differential.transformed import check_batches, check_derivatives

# Each without machine code, and with it.
_CHECKS = {
    "values": (check_analysis, check_compiled),
    "derivatives": (check_derivatives, partial(check_derivatives, compiled=True)),
    "backward": (check_derivatives, check_backward),
    "batches": (check_batches, partial(check_batches, compiled=True)),
}


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    add = parser.add_argument
    add("--programs", type=int, default=100, help="how many to run")
    add("--seed", type=int, default=0, help="the first one's seed; each next program has the next")
    add("--replay", type=Path, metavar="FILE", help="run a case that --save wrote, and no other")
    add("--save", type=Path, metavar="DIR", help="write each failing case there")
    add("--shrink", type=float, default=0, metavar="SECONDS", help="spend this on cutting down a failure")
    add("--repeats", type=int, default=3, help="how many failures of one kind to show")
    add("--patience", type=float, default=120, metavar="SECONDS", help="when a program counts as hung")
    add("--no-compile", action="store_true", help="leave out machine code, and use only the evaluator")
    add("--check", choices=_CHECKS, default="values", help="what to hold each program to")
    return parser.parse_args()


def main():
    options = _options()
    seeds = range(options.seed, options.seed + options.programs)
    cases = ((f"seed-{seed}", generate(Random(seed))) for seed in seeds)
    if options.replay:
        cases = [(options.replay.stem, Case.from_json(options.replay.read_text()))]
    examine = Examiner(_CHECKS[options.check][not options.no_compile], options.patience)
    passed, failed = 0, Counter()
    for name, case in cases:
        failure = examine(case)
        if failure is None:
            passed += 1
            continue
        kind = f"{failure.part}: {failure.kind}"
        failed[kind] += 1
        if failed[kind] > options.repeats:
            print(f"==== {name}: {kind}\n", flush=True)
            continue
        failure = shrink(failure, examine, options.shrink)
        print(f"==== {name}: {failure}\n", flush=True)
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            (options.save / f"{name}.json").write_text(failure.case.to_json())
    examine.stop()
    expected = SCHEDULES if options.check == "values" and not options.no_compile else ()
    for kind in dict.fromkeys((*expected, *sorted(examine.reached))):
        print(f"{examine.reached[kind]:6}  reached {kind}")
    print(f"{passed} passed, {failed.total()} failed")
    for kind, count in failed.most_common():
        print(f"{count:6}  {kind}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
