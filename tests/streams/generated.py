"""Generated programs, streamed over each of their sizes. `python -m tests.streams.generated N` tries N."""

import sys
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from random import Random

import numpy as np

import einc
from einc.compiler.analysis import analyse
from einc.compiler.frontend import elaborate, load_module
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.transform.prune import prune
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from einc.runtime.structures import leaves
from einc.runtime.transforms import Streamed
from einc.streams.binding import bound
from einc.streams.forms import program_of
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
                # A size such as `mod(3, T)` fails for an empty stream, as it does for an empty call.
                if failure.code == "division-by-zero" and 0 in cuts:
                    continue
                raise AssertionError(note) from failure
            tolerance = 1e-4 if case.float_type == "f32" or got.dtype == np.float32 else 1e-10
            np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=note, strict=True)
            outcomes["with state" if stream.form.state else "stateless"] += 1
    return outcomes


def check_compiled_streams(case, random):
    """The number of sizes over which the whole kernel streams. Under `exact`, every bit must agree."""
    kernel, run, count = einc.compile(case.source()).kernel.options(exact=True), case.runs[2], 0
    arguments = {
        parameter.name: value for parameter, value in zip(case.parameters, case.arguments(run), strict=True)
    }
    for name, length in run.sizes.items():
        axes = {each.name: each.axes.index(name) for each in case.parameters if name in each.axes}
        fixed = {key: value for key, value in arguments.items() if key not in axes and key != name}

        def between(start, stop, name=name, axes=axes):
            chunk = {key: np.take(arguments[key], range(start, stop), axis) for key, axis in axes.items()}
            return chunk | ({name: stop - start} if name in arguments else {})

        try:
            stream = kernel.stream(name, **fixed)
            pieces = bound(kernel, name, fixed, between(0, 0))[0].form.pieces
            expected = leaves(kernel(**arguments))
            # A first chunk of three steps has the base cases, which values so far need.
            ends = [0, *sorted(random.randint(min(3, length), length) for _ in range(4)), length]
            kernel(**fixed, **between(0, ends[1]))
            calls = [leaves(stream(**between(0, ends[1])))]
        except EincError:
            continue
        calls += [leaves(stream(**between(start, stop))) for start, stop in pairwise(ends[1:])]
        numbers = leaves(program_of(kernel.bind_named(arguments).code).result)
        for number, parts, wanted in zip(numbers, zip(*calls, strict=True), expected, strict=True):
            got = parts[-1] if pieces[number] is None else np.concatenate(parts, pieces[number])
            # A running `logsumexp` cannot know the peak that one call subtracts.
            error = 1e-5 if "logsumexp" in case.source() else 0
            np.testing.assert_allclose(
                got, wanted, error, error, err_msg=f"{case}over {name} at {ends}", strict=True
            )
        count += 1
    return count


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]))
    print(dict(sum((check_streams(generate(Random(seed)), Random(seed)) for seed in seeds), Counter())))
