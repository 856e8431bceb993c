"""The passes, in order."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from einc.compiler.analysis import analyse
from einc.compiler.analysis.facts import Facts
from einc.compiler.cpu.processor import Processor, host
from einc.compiler.cuda import stages as cuda
from einc.compiler.cuda.fusion import may_share_a_stage, waits_for_all_steps
from einc.compiler.frontend import Module, elaborate
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.ir.equations import Program
from einc.compiler.ir.loops import Machine
from einc.compiler.lower.routine import Lowered, Overrides, Scheduled, lower
from einc.compiler.schedule.phases import phases
from einc.compiler.schedule.stages import schedule
from einc.compiler.transform.bands import narrow_to_bands
from einc.compiler.transform.best_terms import take_best_terms
from einc.compiler.transform.copies import absorb_copies
from einc.compiler.transform.edges import align_edges
from einc.compiler.transform.filters import filters_to_ranges
from einc.compiler.transform.hoist import hoist
from einc.compiler.transform.inline import inline
from einc.compiler.transform.interiors import split_interiors
from einc.compiler.transform.layers import split_layers
from einc.compiler.transform.lookups import look_up_on_demand
from einc.compiler.transform.outputs import separate_outputs
from einc.compiler.transform.prune import prune
from einc.compiler.transform.requested import transformed
from einc.compiler.transform.row_totals import running_along_rows
from einc.compiler.transform.running import Waits, running_reductions
from einc.compiler.transform.scatters import separate_scatters
from einc.compiler.transform.shifts import shift_producers, shift_recurrences
from einc.compiler.transform.snapshots import snapshots
from einc.compiler.transform.timelines import UnorderedError
from einc.runtime.abi import Artifact
from einc.runtime.cuda import simulation
from einc.runtime.signature import Signature

_Loops = TypeVar("_Loops", Lowered, cuda.Routine)


@dataclass(frozen=True)
class Settings:
    """`eager_threads` and `choice` let tests reach, at small sizes, what only large ones would."""

    exact: bool = False
    processor: Processor = field(default_factory=host)
    eager_threads: bool = False
    choice: int | None = None

    @property
    def machine(self) -> Machine:
        return Machine(self.processor.vector_bytes, self.processor.registers, self.exact)


def compile_kernel(module: Module, signature: Signature, settings: Settings) -> Artifact:
    from einc.compiler.cpu.kernel import build_artifact  # Numba takes a second to import

    with deep_stack():
        lowered = plan(equations(module, signature), settings)
        return build_artifact(lowered.routine, settings.processor, settings.machine)


def compile_for_cuda(module: Module, signature: Signature, exact: bool) -> Artifact:
    from einc.compiler.cuda.apart import built_apart
    from einc.compiler.cuda.kernel import build_artifact

    build = built_apart if simulation.is_wanted() else build_artifact
    with deep_stack():
        return build(plan_for_cuda(equations(module, signature), exact), exact)


def equations(module: Module, signature: Signature) -> Program:
    return transformed(analyse(elaborate(module, signature)), signature)


def plan(program: Program, settings: Settings) -> Lowered:
    return _plan(program, partial(optimise, exact=settings.exact), partial(_lowered, settings=settings))


def plan_for_cuda(program: Program, exact: bool, choice: int | None = None) -> cuda.Routine:
    def lowered(program: Program) -> cuda.Routine:
        facts = Facts(program)
        return cuda.lower(program, facts, schedule(program, facts, may_share_a_stage), exact, choice)

    return _plan(program, partial(optimise, exact=exact, waits=waits_for_all_steps), lowered)


def _plan(
    program: Program, optimised: Callable[[Program, bool], Program], lowered: Callable[[Program], _Loops]
) -> _Loops:
    def attempt(kept_whole: Collection[str]) -> _Loops:
        separated = separate_outputs(prune(program), kept_whole)
        # Moving part of a step to another family can lose the axis, or the check, that proved its order.
        for within_recurrences in (True, False):
            with suppress(UnorderedError):
                return lowered(optimised(separated, within_recurrences))
        return lowered(separated)

    first = attempt(kept_whole=())
    # An output that turns out to be kept whole needs no copy.
    whole = [name for name in program.outputs if name in program.families and first.keeps_whole(name)]
    return attempt(whole) if whole else first


def optimise(
    program: Program, within_recurrences: bool, exact: bool = False, waits: Waits | None = None
) -> Program:
    program = inline(program)  # first, so that the others see through copies and views
    program = absorb_copies(program) if within_recurrences else program
    program = look_up_on_demand(take_best_terms(program))
    program = align_edges(split_layers(program))
    program = split_interiors(narrow_to_bands(filters_to_ranges(program)))
    program = hoist(program, within_recurrences)  # gives each reduction its own indices
    program = separate_scatters(program, within_recurrences)
    program = shift_producers(shift_recurrences(program))
    program = running_reductions(program, exact, waits)  # leaves reads of the last step
    program = program if waits else running_along_rows(program)
    program = snapshots(program)  # so it comes after
    return prune(program)


def _lowered(program: Program, settings: Settings) -> Lowered:
    facts = Facts(program)
    whole, parts = phases(program, facts, settings.exact)
    scheduled = []
    for phase in parts:
        known = facts if phase.program is program else Facts(phase.program)
        scheduled.append(Scheduled(phase, known, schedule(phase.program, known)))
    return lower(whole, scheduled, settings.machine, Overrides(settings.eager_threads, settings.choice))
