"""Whole cases: a program, the sizes to run it at, and the ways to compile it."""

import math
import re
from dataclasses import replace

from hypothesis import strategies

from tests.differential.case import Build, Case, Parameter, Run, length
from tests.differential.definitions import Definitions
from tests.differential.draft import LAG, Draft

WIDTHS = (64, 32, 16, 0)
_SMALL = (2, 3, 3, 4, 5)
_AROUND_VECTORS_AND_TILES = (7, 8, 9, 15, 16, 17, 17, 31, 32, 33, 33, 63, 64, 65)
# Leaves of expressions that one run may evaluate: a fraction of a second.
_WORK_LIMIT = 4000
_BEYOND_TILES = (35, 64, 67, 97, 129, 131, 200, 257, 1030)
_PARTS_OF_A_SCAN = (2**16 + 1, 2**17 + 77, 3 * 2**16)
_LARGE_WORK_LIMIT = 1_000_000


@strategies.composite
def cases(draw):
    return generate(draw(strategies.randoms(use_true_random=False)))


def generate(random, kind=None):
    """With a `kind` of definition, the program has one of those."""
    draft = Draft(random)
    definitions = Definitions(draft)
    count = draft.pick([1, 1, 1, 2, 2, 3])
    chosen = draft.pick(range(count)) if kind else None
    for number in range(count):
        definitions.add(kind if number == chosen else None)
    families = [array for array in draft.arrays if not array.is_input]
    shown = draft.some(draft.unread[:-1], 1) + draft.unread[-1:] + draft.some(families, draft.chance(0.2))
    results = [definitions.observation(array) for array in shown]
    draft.lines.append(results[0] if len(results) == 1 else f"({', '.join(results)})")
    observed = [array.name for array in draft.some(families, draft.chance(0.1))]
    text = " ".join([*draft.lines, *map(str, draft.parameters)])
    names = [name for name in (*draft.axes, LAG) if not name.isdigit() and re.search(rf"\b{name}\b", text)]
    bound = {axis for parameter in draft.parameters for axis in parameter.axes}
    passed = [Parameter(name, "int", (), "size") for name in names if name not in bound or draft.chance(0.1)]
    has_floats = any(parameter.type == "float" and parameter.axes for parameter in draft.parameters)
    return Case(
        functions=tuple(draft.functions),
        parameters=(*draft.parameters, *passed),
        lines=tuple(draft.lines),
        respelled=draft.respelled,
        float_type="f32" if has_floats and draft.chance(0.6) else "f64",
        observed=tuple(observed),
        runs=tuple(_run(draft, names, long_axes) for long_axes in (0, 1, 1, 2))
        + tuple(_large_run(draft, names, long_axes) for long_axes in (1, 2, 2, 3))
        + tuple(_runs_of_shared_scans(draft, names)),
        builds=tuple(
            Build(draft.pick(WIDTHS[:3] * 2 + WIDTHS[3:]), draft.chance(0.25), draft.pick(choices))
            for choices in ([None, 0, 0, 0], [1, 1, 1, 2, 2, 3])
        ),
    )


def with_one_build(case, random):
    """Large runs cost a second compilation, so half of the cases lose them too."""
    has_large = random.random() < 0.5 or any(max(run.sizes.values(), default=0) > 2**16 for run in case.runs)
    runs = tuple(run for run in case.runs if has_large or not run.large)
    return replace(case, runs=runs, builds=(random.choice(case.builds),))


def _run(draft, names, long_axes):
    """Sizes with that many long axes. With none, they are mostly 0 and 1."""
    sizes = {name: draft.pick(_SMALL if long_axes else (0, 1, 1, 2, 3)) for name in names}
    long = draft.some([name for name in names if name != LAG], long_axes)
    sizes |= {name: draft.pick(_AROUND_VECTORS_AND_TILES) for name in long}
    sizes |= {LAG: max(sizes[LAG], 1)} if LAG in sizes else {}
    while _work(draft, sizes) > _WORK_LIMIT:
        short = [name for name in sizes if name not in long and sizes[name] > 2]
        name = max(short or sizes, key=sizes.get, default=None)
        if name is None or sizes[name] <= 2:
            break
        sizes[name] = sizes[name] // 2 + 1
    return Run(sizes, draft.random.randrange(1000), rough=draft.chance(0.12))


def _large_run(draft, names, long_axes):
    sizes = {name: draft.pick(_SMALL) for name in names}
    long = draft.some([name for name in names if name != LAG], long_axes)
    sizes |= {name: draft.pick(_BEYOND_TILES) for name in long}
    while long and _work(draft, sizes) + _cells(draft, sizes) > _LARGE_WORK_LIMIT and max(sizes.values()) > 5:
        name = max(sizes, key=sizes.get)
        sizes[name] = sizes[name] // 2 + 1
    return Run(sizes, draft.random.randrange(1000), rough=draft.chance(0.1), large=True)


def _runs_of_shared_scans(draft, names):
    """Threads share only very long scans. Over so many terms, sums in f32 differ by their order alone."""
    text = " ".join([*draft.functions, *draft.lines])
    if draft.scanned in names and not re.search(r"sum\w*\[|prod\[", text):
        sizes = dict.fromkeys(names, 2) | {draft.scanned: draft.pick(_PARTS_OF_A_SCAN)}
        if _work(draft, sizes) + _cells(draft, sizes) <= 4 * _LARGE_WORK_LIMIT:
            yield Run(sizes, draft.random.randrange(1000), large=True)


def _cells(draft, sizes):
    known = dict.fromkeys(draft.axes, 1) | sizes
    return sum(math.prod(length(axis, known) for axis in given.axes) for given in draft.parameters)


def _work(draft, sizes):
    known = dict.fromkeys(draft.axes, 1) | sizes
    return sum(count * math.prod(length(axis, known) for axis in nest) for nest, count in draft.work.items())
