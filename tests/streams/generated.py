"""Generated programs, streamed over each of their sizes. `python -m tests.streams.generated N` tries N."""

import sys
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np

from einc.compiler.analysis import analyse
from einc.compiler.frontend import elaborate, load_module
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.transform.prune import prune
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from einc.runtime.structures import leaves
from einc.runtime.transforms import Streamed
from tests.differential.generator import generate
from tests.streams.evaluated import EvaluatedStream


def check_streams(case, random):
    """Counts how each result fared over each size. A stream that differs from one call fails."""
    outcomes = Counter()
    run = case.runs[1]
    try:
        whole = analyse(elaborate(load_module(Source(case.source())), case.signature()))
    except EincError:
        return outcomes
    for output in dict.fromkeys(whole.outputs):
        program = prune(replace(whole, outputs=(output,), result=0))
        inputs = case.arguments(run)
        try:
            expected = evaluate(program, inputs, analysed=True)
        except EincError:
            continue
        for name, length in run.sizes.items():
            fixed = tuple(
                n for n, p in enumerate(case.parameters) if name not in " ".join([p.name, *p.axes]).split()
            )
            try:
                stream = EvaluatedStream(program, inputs, Streamed(name, fixed=fixed))
            except EincError as refusal:
                assert refusal.code in ("not-streamable", "unknown-name"), f"{case}over {name}: {refusal}"
                outcomes[refusal.code] += 1
                continue
            except MemoryError:  # a delay of 2**47 steps
                continue
            cuts = [random.randint(0, length) for _ in range(random.choice([1, 3, 6]))]
            note = f"{case}`{output}` over {name}, cut at {cuts}"
            try:
                (got,) = leaves(tuple(stream.in_chunks(cuts)))
            except EincError as failure:
                raise AssertionError(note) from failure
            tolerance = 1e-4 if case.float_type == "f32" or got.dtype == np.float32 else 1e-10
            np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=note, strict=True)
            outcomes["with state" if stream.form.state else "stateless"] += 1
    return outcomes


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]))
    print(dict(sum((check_streams(generate(Random(seed)), Random(seed)) for seed in seeds), Counter())))
