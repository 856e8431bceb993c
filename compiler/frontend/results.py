"""The arrays that a kernel gives back: its result, what it prints, and what is observed."""

from dataclasses import replace

from einc.compiler.frontend.elementwise import numeric
from einc.compiler.frontend.indices import flattened
from einc.compiler.frontend.outlines import leaves
from einc.compiler.frontend.promotion import cast, join
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import check_rank, store
from einc.compiler.frontend.system import Draft, Piece, Sighting, Surroundings, conjunction
from einc.compiler.frontend.values import (
    WEAK_FLOAT,
    Computed,
    List,
    Nothing,
    Numeric,
    Scalar,
    Text,
    Tuple,
    Value,
    View,
    is_numeric,
)
from einc.compiler.ir.equations import Origin
from einc.compiler.ir.expressions import Affine, Read
from einc.runtime.errors import Span
from einc.runtime.signature import Signature, Structure


def is_returnable(value: Value) -> bool:
    if isinstance(value, Tuple):
        return all(isinstance(field, Nothing | Text) or is_returnable(field) for field in value.fields)
    return all(map(is_returnable, value.items)) if isinstance(value, List) else isinstance(value, Numeric)


class Results:
    def __init__(self, scope: Scope) -> None:
        self.outputs: list[str] = []
        self._scope = scope

    def add(self, value: Value, label: str, span: Span) -> Structure:
        match value:
            case Tuple(items) | List(items) if isinstance(value, Tuple) or not all(map(is_numeric, items)):
                return tuple(self.add(item, label and f"{label}.{n}", span) for n, item in enumerate(items))
            case Text(text):
                return text
            case Nothing():
                return None
        array = self._concrete(numeric(self._scope, value, "a result", span))
        return self._output(self._whole(array) or self._whole(store(self._scope, array, label, span)))

    def _output(self, name: str) -> int:
        self.outputs.append(name)
        return len(self.outputs) - 1

    def _concrete(self, value: Numeric) -> Numeric:
        """A weak float has met nothing, and leaves as `float`."""
        type = self._scope.float_type
        if value.type != WEAK_FLOAT or type.dtype == value.type.dtype:
            return value
        if isinstance(value, Scalar):
            return Scalar(cast(value.expr, type.dtype))
        return Computed(
            shape=value.shape, type=type, at=lambda position: cast(value.at(position), type.dtype)
        )

    def _whole(self, value: Numeric) -> str:
        """The name of the input or family that the value is all of, if any."""
        match value:
            case View(leading=()) if value.stored == value.type.dtype:
                return value.array
            case Scalar(Read(name, ())):
                return name
            case Scalar(Affine(((variable, 1),), 0)) if variable.name in self._scope.system.drafts:
                return variable.name
        return ""

    def observed(self, signature: Signature) -> dict[str, Structure]:
        """Of several definitions of a name, the outermost is meant, and then the last."""
        sightings = [each for each in self._scope.system.sightings if is_numeric(each.value)]
        sightings.sort(key=lambda each: (-len(each.around.calls), -len(each.around.binders)))
        named = {each.name: each for each in sightings}
        found = {}
        for name in signature.observed:
            if name not in named:
                help = f"it defines {', '.join(sorted(named))}" if named else "it defines no names"
                message = f"`{signature.kernel}` has no value `{name}` to observe"
                raise self._scope.error("unknown-name", message, self._scope.system.span, help=help)
            # An unrolled definition is met once for each step.
            steps = [each for each in sightings if _place(each) == _place(named[name])]
            found[name] = self._observe(steps, name)
        return found

    def _observe(self, steps: list[Sighting], label: str) -> Structure:
        """An inner value has a leading axis for each index around it, and is zero where not reached."""
        last = steps[-1]
        if isinstance(last.value, Tuple):
            fields = (
                [replace(each, value=field) for field in each.value.fields]
                for each in steps
                if isinstance(each.value, Tuple)
            )
            return tuple(
                self._observe(list(each), f"{label}.{n}") for n, each in enumerate(zip(*fields, strict=True))
            )
        if not (last.around.binders or last.around.guards):
            return self.add(last.value, label, last.span)
        system = self._scope.system
        arrays = [
            self._concrete(numeric(self._scope, each.value, "an observed value", last.span)) for each in steps
        ]
        dtype = join(array.type for array in arrays).dtype
        pieces = []
        for step, array in zip(steps, arrays, strict=True):
            own = [system.index("", last.span, length) for length in array.shape]
            body = cast(array.at(tuple(index.value for index in own)), dtype)
            where = conjunction(step.around.guards) if step.around.guards else None
            pieces.append(Piece((*flattened(step.around.binders), *own), body, last.span, where))
        check_rank(len(pieces[0].indices), last.span)
        shape = tuple(
            system.sizes.extent([system.sizes.largest(index.value + 1, system.indices) for index in along])
            for along in zip(*(piece.indices for piece in pieces), strict=True)
        )
        name = system.name(label)
        origin = Origin(label, last.span, last.around.calls)
        system.drafts[name] = Draft(dtype, origin, Surroundings(), (), shape, tuple(pieces))
        return self._output(name)


def _place(sighting: Sighting) -> object:
    ranks = [
        (field, len(value.shape)) for field, value in leaves(sighting.value) if isinstance(value, Numeric)
    ]
    around = sighting.around
    return sighting.name, sighting.span, around.calls, len(flattened(around.binders)), ranks
