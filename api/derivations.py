"""Turns what `vmap` and `grad` asked for by name into transforms of a call's numbered inputs."""

from collections.abc import Mapping
from dataclasses import replace

from einc.options import Differentiated, Mapped, Options
from einc.runtime.arrays import Place
from einc.runtime.signature import ArrayKind, Declaration, Kind, ListKind, Signature, TupleKind, flattened
from einc.runtime.transforms import Batched, Gradient, Layout, Transform


def derived(signature: Signature, declaration: Declaration, options: Options, symbolic: bool) -> Signature:
    """Unless it is `symbolic`, the signature comes with the axes that `vmap` goes over; it leaves without."""
    if not options.derivations:
        return signature
    places = {each.name: Place(each.name, each.span) for each in declaration.parameters}
    transforms: list[Transform] = []
    for derivation in reversed(options.derivations):
        match derivation:
            case Mapped(axes) if symbolic:
                transforms.append(
                    Batched(tuple(0 if name in dict(axes) else None for name, _ in signature.inputs()))
                )
            case Mapped(axes):
                transforms.append(_batched(signature, dict(axes), places))
                kinds = (
                    (name, _item(kind) if name in dict(axes) else kind) for name, kind in signature.arguments
                )
                signature = replace(signature, arguments=tuple(kinds))
            case Differentiated(wrt, with_value):
                numbers, layout = differentiated(signature, declaration, wrt)
                transforms.append(Gradient(numbers, with_value, options.checkpoint, layout))
    return replace(signature, transforms=tuple(reversed(transforms)))


def differentiated(
    signature: Signature, declaration: Declaration, wrt: tuple[str, ...] | None
) -> tuple[tuple[int, ...], tuple[tuple[str, Layout], ...]]:
    """The float inputs that make up the arguments, and where each stands in its argument."""
    inputs = signature.inputs()
    if wrt is None:
        wrt = tuple(dict.fromkeys(name for name, kind in inputs if kind.dtype in ("f32", "f64")))
    if not wrt:
        place = Place(declaration.name, declaration.span)
        raise place.refusal("has no gradient, since none of its arguments holds floats")
    spans = {each.name: each.span for each in declaration.parameters}
    numbers: list[int] = []

    def layout(kind: Kind, own: list[int]) -> Layout:
        match kind:
            case TupleKind(items) | ListKind(items):
                return tuple(layout(item, own) for item in items)
            case ArrayKind("f32" | "f64"):
                numbers.append(own.pop(0))
                return len(numbers) - 1
            case ArrayKind():
                own.pop(0)
        return None

    layouts = []
    for place in (Place(name, spans[name]) for name in wrt):
        kind, before = _run_time_kind(signature, place, "has no gradient"), len(numbers)
        layouts.append(
            (place.name, layout(kind, [n for n, (name, _) in enumerate(inputs) if name == place.name]))
        )
        if len(numbers) == before:
            hint = "a gradient is with respect to floats; write `2.0` for `2`, or convert the array"
            raise place.refusal("has no gradient, since it holds integers or booleans", hint)
    return tuple(numbers), tuple(layouts)


def _batched(signature: Signature, axes: Mapping[str, int], places: Mapping[str, Place]) -> Batched:
    for name in axes:
        _run_time_kind(signature, places[name], "has no axis to map over")
    inputs = signature.inputs()
    for name, kind in inputs:
        if name in axes and not -kind.rank <= axes[name] < kind.rank:
            has = {0: "is a scalar", 1: "has 1 axis"}.get(kind.rank, f"has {kind.rank} axes")
            raise places[name].refusal(
                f"{has}, but `vmap` goes over its axis {axes[name]}", code="shape-mismatch"
            )
    return Batched(tuple(axes[name] % kind.rank if name in axes else None for name, kind in inputs))


def _run_time_kind(signature: Signature, place: Place, problem: str) -> Kind:
    kind = dict(signature.arguments).get(place.name)
    if kind is None:
        raise place.refusal(f"{problem}, since it was left out", "pass a value for it")
    if not any(isinstance(part, ArrayKind) for part in flattened([kind])):
        raise place.refusal(f"{problem}, since it is fixed when the kernel compiles")
    return kind


def _item(kind: Kind) -> Kind:
    """What one position along an axis of the argument holds."""
    match kind:
        case ArrayKind(dtype, rank):
            return ArrayKind(dtype, rank - 1)
        case TupleKind(items) | ListKind(items):
            return type(kind)(tuple(map(_item, items)))
    return kind
