"""One generated program with all that is needed to run it again: its arguments, sizes and settings."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import ArrayKind, Signature

KERNEL = "kernel"


def length(axis, sizes):
    """The value of a sum of sizes and literals, such as `N + N + 1`."""
    return sum(int(term) if term.isdigit() else sizes[term] for term in axis.split(" + "))


@dataclass(frozen=True)
class Parameter:
    """`fill` is a `draft.Sort`, `size` for the size of this name, or `key` for positions along `into`."""

    name: str
    type: str
    axes: tuple[str, ...]
    fill: str
    into: str = ""

    def __str__(self):
        return (
            f"{self.name}: [{self.type}; {', '.join(self.axes)}]"
            if self.axes
            else f"{self.name}: {self.type}"
        )


@dataclass(frozen=True)
class Run:
    """A `rough` run has NaN and infinities among its floats, and keys that point outside their arrays.

    A `large` one crosses the borders of tiles. It is too much for the evaluator, so plain loops vouch for it.
    """

    sizes: dict[str, int]
    seed: int
    rough: bool = False
    large: bool = False


@dataclass(frozen=True)
class Build:
    """How to compile: the vector width in bytes, and which mapping each stage takes (None: the cheapest)."""

    width: int
    exact: bool
    choice: int | None


@dataclass(frozen=True)
class Case:
    """`lines` is the kernel's body, one statement a line.

    The evaluator knows `until` only through the analysis. So that something else vouches for that,
    `respelled` gives for each line that has one, or that reads a far step, the same meaning without it.
    """

    functions: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    lines: tuple[str, ...]
    respelled: dict[str, str]
    float_type: str
    observed: tuple[str, ...]
    runs: tuple[Run, ...]
    builds: tuple[Build, ...]

    def source(self, respelled=False):
        lines = [self.respelled.get(line, line) for line in self.lines] if respelled else self.lines
        heading = f"pub fn {KERNEL}({', '.join(map(str, self.parameters))}) {{"
        return "\n".join([*self.functions, heading, *(f"    {line}" for line in lines), "}\n"])

    def dtype(self, parameter):
        return {"float": self.float_type, "int": "i64"}.get(parameter.type, parameter.type)

    def signature(self):
        kinds = tuple((p.name, ArrayKind(self.dtype(p), len(p.axes))) for p in self.parameters)
        return Signature(KERNEL, kinds, self.float_type, observed=self.observed)

    def arguments(self, run):
        return [_filled(parameter, NUMPY_TYPES[self.dtype(parameter)], run) for parameter in self.parameters]

    def __str__(self):
        notes = [f"float is {self.float_type}", *(f"observe {name}" for name in self.observed)]
        return self.source() + "".join(f"// {note}\n" for note in (*notes, *self.runs, *self.builds))

    def to_json(self):
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text):
        fields = json.loads(text)
        return Case(
            tuple(fields["functions"]),
            tuple(Parameter(**{**each, "axes": tuple(each["axes"])}) for each in fields["parameters"]),
            tuple(fields["lines"]),
            fields["respelled"],
            fields["float_type"],
            tuple(fields["observed"]),
            tuple(Run(**each) for each in fields["runs"]),
            tuple(Build(**each) for each in fields["builds"]),
        )


def _filled(parameter, dtype, run):
    # Seeded by name, so that a parameter keeps its values when shrinking drops another.
    random = np.random.default_rng([run.seed, *parameter.name.encode()])
    shape = [length(axis, run.sizes) for axis in parameter.axes]
    odd = run.rough & (random.random(shape) < 0.03)
    match parameter.fill:
        case "size":
            values = run.sizes[parameter.name]
        case "key":
            end = length(parameter.into, run.sizes)
            values = np.where(odd, random.choice([-1, end], shape), random.integers(0, max(end, 1), shape))
        case "real" | "grid":
            plain = (
                random.uniform(-1, 1, shape)
                if parameter.fill == "real"
                else random.integers(-8, 9, shape) / 8
            )
            values = np.where(odd, random.choice([np.nan, np.inf, -np.inf], shape), plain)
        case "integer":
            # Narrow types wrap to their whole range. An i64 in a subscript has a stated limit.
            anywhere = random.integers(-(2**47), 2**47, shape)
            values = np.where(random.random(shape) < 0.1, anywhere, random.integers(-4, 10, shape))
        case "boolean":
            values = random.random(shape) < 0.5
    return np.asarray(values).astype(dtype)
