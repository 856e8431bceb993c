"""Mutants of the library and the examples."""

from collections import Counter

import pytest

from tests.mutation.mutants import mutant
from tests.mutation.outcomes import outcome


def outcomes(seeds, compiles=False):
    counts = Counter()
    for seed in seeds:
        print("seed", seed)
        counts[outcome(mutant(seed), compiles)] += 1
    return counts


def test_a_few():
    assert {"kernel", "syntax", "type-mismatch"} <= outcomes(range(24)).keys()


@pytest.mark.long
def test_many():
    counts = outcomes(range(1000, 4000)) + outcomes(range(4000, 4300), compiles=True)
    assert {"kernel", "forward-read", "out-of-bounds", "type-mismatch", "unknown-range"} <= counts.keys()
