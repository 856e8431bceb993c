"""`python -m tests.mutation --mutants 5000 --seed 1` tries many mutants, and prints each that fails."""

import argparse
import sys
import time
import traceback
from collections import Counter

from tests.mutation.mutants import mutant
from tests.mutation.outcomes import outcome

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mutants", type=int, default=1000)
parser.add_argument("--seed", type=int, default=0, help="that of the first mutant; the rest follow")
parser.add_argument("--compile", action="store_true", help="go on to machine code, not only to a plan")
options = parser.parse_args()

counts, slowest = Counter(), (0.0, 0)
for seed in range(options.seed, options.seed + options.mutants):
    changed, start = mutant(seed), time.process_time()
    try:
        counts[outcome(changed, options.compile)] += 1
    except Exception:  # whatever it is, it is what we are looking for
        counts["FAILED"] += 1
        print(f"seed {seed}, `{changed.kernel}` of {changed.file.name}:\n{changed.change}")
        print(traceback.format_exc(limit=-3), flush=True)
    slowest = max(slowest, (time.process_time() - start, seed))
print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
print(f"the slowest took {slowest[0]:.1f} s (seed {slowest[1]})")
sys.exit(bool(counts["FAILED"]))
