"""A plan as `explain` shows it. A number is a string where it depends on sizes that are not given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FamilyReport:
    name: str
    line: int
    dtype: str
    shape: tuple[int | str, ...]
    roles: tuple[str, ...]
    window: int | str
    storage: str
    bytes: int | str


@dataclass(frozen=True)
class StageReport:
    families: tuple[str, ...]
    schedule: str
    declined: tuple[str, ...]


@dataclass(frozen=True)
class PlanReport:
    kernel: str
    families: dict[str, FamilyReport]
    stages: tuple[StageReport, ...]
