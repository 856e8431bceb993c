"""A plan as `explain` shows it. A number is a string where it depends on sizes that are not given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FamilyReport:
    """`offsets` are those of its `reads` that move with its own indices but are not at them.

    `forced_by` is the read, or the reason, that sets the window. `stage` counts from 1.
    """

    name: str
    file: str
    line: int
    function: str
    dtype: str
    shape: tuple[int | str, ...]
    indices: tuple[str, ...]
    roles: tuple[str, ...]
    reads: tuple[str, ...]
    offsets: tuple[str, ...]
    window: int | str
    forced_by: str
    storage: str
    bytes: int | str
    stage: int | None


@dataclass(frozen=True)
class StageReport:
    families: tuple[str, ...]
    schedule: str
    declined: tuple[str, ...]


@dataclass(frozen=True)
class KeptReport:
    """Memory that holds a family, or parts of its body, from one loop to a later one."""

    family: str
    storage: str
    bytes: int | str


@dataclass(frozen=True)
class PlanReport:
    """`results` are the values returned, under the names that `einc run` gives them.

    `kept` is what the forward pass of a derivative leaves for the backward pass. `temporaries` is the other
    memory between loops that `families` and `results` do not count.
    """

    kernel: str
    file: str
    target: str
    families: dict[str, FamilyReport]
    results: dict[str, FamilyReport]
    stages: tuple[StageReport, ...]
    kept: tuple[KeptReport, ...]
    temporaries: tuple[KeptReport, ...]
