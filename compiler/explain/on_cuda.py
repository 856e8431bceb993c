"""The schedules and the memory of a routine for the GPU. No device is asked, so the choice is for an H100."""

from collections.abc import Iterator, Sequence

import numpy as np

from einc.compiler.cuda.code import PROCESSORS, SHARED_BYTES, Derive
from einc.compiler.cuda.drafts import Placement, Schedule
from einc.compiler.cuda.stages import Routine, Stage
from einc.compiler.explain.execution import NOTHING, Execution, Holding, ScheduledStage, bytes_of
from einc.compiler.explain.numbers import Numbers
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import integer, size

_TARGET = "cuda, with the choices for an H100"
_DEVICE = {PROCESSORS: 132, SHARED_BYTES: 227 * 1024}


def on_cuda(source: Program, routine: Routine, inputs: Sequence[np.ndarray] | None) -> Execution:
    numbers = Numbers(source, routine.program, inputs)
    for name, value in _DEVICE.items():
        numbers.define(name, integer(value))
    chosen = [(stage, _choose(stage, numbers)) for stage in routine.stages]
    placements = {name: each for _, schedule in chosen for name, each in schedule.placements.items()}

    def holding(name: str, time: int | None) -> Holding:
        if name in routine.whole:
            total = bytes_of(routine.whole[name])
            return Holding("device memory", None, total, total if routine.whole[name].extents else None)
        return _placed(placements[name], numbers) if name in placements else NOTHING

    stages = [
        ScheduledStage(stage.step, _described(schedule, numbers), list(_declined(stage, schedule, numbers)))
        for stage, schedule in chosen
    ]
    return Execution(_TARGET, routine.program, numbers, stages, holding, {})


def _choose(stage: Stage, numbers: Numbers) -> Schedule:
    """As the host would; where the sizes are not known, the one that is always possible."""
    for step in (step for schedule in stage.schedules for step in schedule.sizes):
        if isinstance(step, Derive):
            numbers.define(size(step.name), step.value)
    suitable = (s for s in stage.schedules if numbers.value(s.possible) and numbers.value(s.suits))
    return next(suitable, stage.schedules[-1])


def _placed(placement: Placement, numbers: Numbers) -> Holding:
    places = []
    for condition, place in placement.places:
        holds = numbers.value(condition)
        places += [place] if holds != 0 else []
        if holds:
            break
    lasts = placement.bytes if placement.window is None else None
    return Holding(" or ".join(places), placement.window, placement.bytes, lasts)


def _described(schedule: Schedule, numbers: Numbers) -> str:
    values = list(map(numbers.value, schedule.quoted))
    return schedule.title if None in values else f"{schedule.title} ({schedule.detail.format(*values)})"


def _declined(stage: Stage, chosen: Schedule, numbers: Numbers) -> Iterator[str]:
    for other in stage.schedules:
        if other is not chosen:
            is_earlier = stage.schedules.index(other) < stage.schedules.index(chosen)
            why = (
                f"it needs {other.needs}"
                if is_earlier and other.needs
                else "for where this one does not suit"
            )
            yield f"{other.title}: {why}"
    for condition, drawback in chosen.drawbacks:
        if numbers.value(condition):
            yield f"the whole speed of the GPU: {drawback}"
