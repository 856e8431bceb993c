"""The arrays that a kernel gives back: its result, what it prints, and what is observed."""

from dataclasses import replace

from einc.compiler.frontend.elementwise import numeric
from einc.compiler.frontend.indices import flattened
from einc.compiler.frontend.promotion import cast
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import check_rank, store
from einc.compiler.frontend.system import Draft, Piece, Sighting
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
        for name in signature.observed:
            if name not in named:
                help = f"it defines {', '.join(sorted(named))}" if named else "it defines no names"
                message = f"`{signature.kernel}` has no value `{name}` to observe"
                raise self._scope.error("unknown-name", message, self._scope.system.span, help=help)
        return {name: self._observe(named[name], named[name].value, name) for name in signature.observed}

    def _observe(self, sighting: Sighting, value: Value, label: str) -> Structure:
        """An inner value has a leading axis for each index around it, and is zero where not reached."""
        if isinstance(value, Tuple):
            return tuple(self._observe(sighting, each, f"{label}.{n}") for n, each in enumerate(value.fields))
        around, span, system = sighting.around, sighting.span, self._scope.system
        if not (around.binders or around.guards):
            return self.add(value, label, span)
        array = self._concrete(numeric(self._scope, value, "an observed value", span))
        kept = tuple(flattened(around.binders))
        check_rank(len(kept) + len(array.shape), span)
        own = tuple(system.index("", span, length) for length in array.shape)
        piece = Piece(own, array.at(tuple(index.value for index in own)), span)
        origin = replace(self._scope.origin(label, span, 0), calls=around.calls)
        name = system.name(label)
        system.drafts[name] = Draft(
            array.type.dtype, origin, around, kept, array.shape, (piece,), exposed=True
        )
        return self._output(name)
