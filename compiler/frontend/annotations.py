"""Declared types: holding a value to one, and working out the sizes that it names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from einc.compiler.frontend.checks import agree, require_of_shapes
from einc.compiler.frontend.declarations import source_text
from einc.compiler.frontend.elementwise import numeric
from einc.compiler.frontend.integers import fixed_extent
from einc.compiler.frontend.mentions import mentions
from einc.compiler.frontend.modules import suggestion
from einc.compiler.frontend.promotion import convert
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.sizes import ZERO, doubt
from einc.compiler.frontend.subscripts import provisional_length
from einc.compiler.frontend.values import (
    WEAK_INT,
    Choice,
    Computed,
    Extents,
    List,
    Nothing,
    Numeric,
    Scalar,
    Text,
    Tuple,
    Type,
    Value,
    View,
    counted,
    describe,
    is_integer,
)
from einc.compiler.frontend.vocabulary import ELEMENT_TYPES
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, integer
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices
from einc.grammar import tree
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import Diagnostic, Span

_LEFT_OUT_TYPES = frozenset({"f16", "bf16", "u16", "u32", "u64", "i128", "usize", "complex"})
_NUMPY_TYPES = {numpy_type.name: dtype for dtype, numpy_type in NUMPY_TYPES.items()} | {"double": "f64"}


@dataclass(frozen=True)
class Subject:
    """What is being held to a type, in words for a message, and where it stands."""

    words: str
    span: Span


@dataclass(frozen=True)
class Demand:
    """That an axis, or for `..rest` several from it on, be as long as the type says."""

    node: tree.Expression | tree.Rest
    lengths: tuple[Affine, ...]
    axis: int
    subject: Subject


def element_type(scope: Scope, node: tree.NamedType) -> Type:
    found = ELEMENT_TYPES.get(node.name)
    if found:
        return scope.float_type if found == "float" else Type(found)
    if node.name in _LEFT_OUT_TYPES:
        help = "use one of f32, f64, i8, u8, i16, i32, i64 and bool"
        raise scope.error("unsupported", f"the type `{node.name}` is not supported", node.span, help=help)
    help = (
        suggestion(node.name, list(ELEMENT_TYPES)) or "a type is written as `f64`, `int` or `[float; T, B]`"
    )
    if node.name in _NUMPY_TYPES:
        help = f"write `{_NUMPY_TYPES[node.name]}`"
    raise scope.error("unknown-name", f"there is no type `{node.name}`", node.span, help=help)


def float_arguments(node: tree.Type, value: Value) -> Iterator[Numeric]:
    """The parts of a value that the type declares as `float`."""
    match node, value:
        case tree.TupleType(items=items), Tuple(fields):
            for item, field in zip(items, fields, strict=False):
                yield from float_arguments(item, field)
        case ((tree.NamedType(name="float") | tree.ArrayType(element=tree.NamedType(name="float"))), _):
            if isinstance(value, Numeric):
                yield value


def packs_shown(node: tree.Type, value: Value) -> Iterator[tuple[str, Extents]]:
    """The lengths that a value has where the type says `..rest`."""
    match node, value:
        case tree.TupleType(items=items), Tuple(fields):
            for item, field in zip(items, fields, strict=False):
                yield from packs_shown(item, field)
        case tree.ArrayType(axes=axes), (Computed(shape=shape) | View(shape=shape)) if axes:
            for start, axis in enumerate(axes):
                if isinstance(axis, tree.Rest) and len(shape) >= len(axes):
                    yield axis.name, Extents(shape[start : start + len(shape) - len(axes) + 1])


def as_element(scope: Scope, value: Numeric, type: Type, subject: Subject, checked: bool = False) -> Numeric:
    """Conversion within a kind or up to the next; going down takes `as`."""
    given = value.type.dtype
    down = (is_float(given) and not is_float(type.dtype)) or (type.dtype == "bool" and given != "bool")
    if down and not (value.type.weak and type.dtype == "bool" and not is_float(given)):
        scope.system.blame(value, "integer")
        message = f"{subject.words} must be {type.dtype}, but is {'float' if is_float(given) else given}"
        raise scope.error("type-mismatch", message, subject.span, help=f"convert it with `as {type.dtype}`")
    return convert(scope, value, type, subject.span, checked)


def conform(
    scope: Scope,
    value: Value,
    node: tree.Type,
    subject: Subject,
    demands: list[Demand],
    checked: bool = False,
) -> Value:
    """The value in the declared element type. What the type asks of its lengths is added to `demands`."""
    if isinstance(node, tree.TupleType):
        if not (isinstance(value, Tuple) and len(value.fields) == len(node.items)):
            if not (isinstance(value, Scalar) and scope.system.tolerate()):
                scope.system.blame(value, len(node.items))
                message = f"{subject.words} must be a tuple of {len(node.items)}, but is {describe(value)}"
                raise scope.error("type-mismatch", message, subject.span)
            value = Tuple((value,) * len(node.items))
        pairs = zip(value.fields, node.items, strict=True)
        return Tuple(tuple(conform(scope, field, item, subject, demands, checked) for field, item in pairs))
    element = node if isinstance(node, tree.NamedType) else node.element
    if element.name == "str":
        if not isinstance(value, Text | Choice if element is node else List):
            scope.system.blame(value, "constant")
            wanted = "a string" if element is node else "a list of strings"
            message = f"{subject.words} must be {wanted}, but is {describe(value)}"
            raise scope.error("type-mismatch", message, subject.span)
        return value
    type = element_type(scope, element)
    if not isinstance(value, Numeric | List):
        wanted = "a number" if element is node else "an array"
        raise scope.error(
            "type-mismatch", f"{subject.words} must be {wanted}, but is {describe(value)}", subject.span
        )
    array = numeric(scope, value, subject.words, subject.span)
    axes = () if isinstance(node, tree.NamedType) else node.axes
    if axes is not None:
        array = _with_rank(scope, array, axes, subject)
        demands += _demands(scope, array.shape, axes, subject)
    result = as_element(scope, array, type, subject, checked)
    return value if isinstance(value, List) else result


def _with_rank(scope: Scope, array: Numeric, axes: Sequence[tree.Node], subject: Subject) -> Numeric:
    rank, fewest = len(array.shape), sum(not isinstance(axis, tree.Rest) for axis in axes)
    packs = {
        n: declared_lengths(scope, axis) or () for n, axis in enumerate(axes) if isinstance(axis, tree.Rest)
    }
    packed = sum(map(len, packs.values()))
    if rank < fewest + packed and scope.system.tolerate():
        unknown = (provisional_length(scope),)
        shape = array.shape + unknown * (fewest - rank)
        if packed:
            # The axes that it lacks may be those of the pack, so the ones that it has say nothing.
            shape = tuple(length for n in range(len(axes)) for length in packs.get(n, unknown))
        return Computed(shape=shape, type=array.type, at=lambda position: array.at(position[:rank]))
    if rank == fewest or (rank > fewest and fewest < len(axes)):
        return array
    if rank < fewest:
        scope.system.blame(array, "axis")
    wanted = ("at least " if fewest < len(axes) else "") + (counted(fewest, "axis") if fewest else "no axes")
    raise scope.error(
        "shape-mismatch", f"{subject.words} must have {wanted}, but has {rank or 'none'}", subject.span
    )


def _demands(
    scope: Scope,
    shape: tuple[Affine, ...],
    axes: Sequence[tree.Expression | tree.AnySize | tree.Rest],
    subject: Subject,
) -> Iterator[Demand]:
    packs = [axis for axis in axes if isinstance(axis, tree.Rest)]
    if len(packs) > 1:
        raise scope.error(
            "unsupported", "a type can have only one `..`", packs[1].span, help="name the other axes"
        )
    position = 0
    for axis in axes:
        count = len(shape) - len(axes) + 1 if isinstance(axis, tree.Rest) else 1
        if not isinstance(axis, tree.AnySize):
            yield Demand(axis, shape[position : position + count], position, subject)
        position += count


def with_sizes(scope: Scope, demands: Sequence[Demand], define: Callable[[str, Expr, Span], Affine]) -> Scope:
    """The scope with the sizes that the demands name, each from the simplest place that gives it."""
    found: dict[str, Value] = {}
    scope = scope.with_names(found)
    pending = sorted(
        demands, key=lambda d: (max(map(doubt, d.lengths), default=0), not isinstance(d.node, tree.Name))
    )
    while solvable := next((each for each in pending if len(_new_names(scope, each)) == 1), None):
        pending.remove(solvable)
        (name,) = _new_names(scope, solvable)
        if isinstance(solvable.node, tree.Rest):
            found[name] = Extents(solvable.lengths)
        elif (solution := _solve(scope, solvable.node, name, solvable.lengths[0])) is not None:
            if isinstance(solution, Affine) and free_indices(scope.in_place(solution)):
                found[name] = scope.length(solution)
            else:
                found[name] = Scalar(define(name, solution, solvable.node.span), weak=True)
    for demand in demands:
        for name in _new_names(scope, demand):
            help = "let it stand alone as an axis of some parameter, or pass it as an `int`"
            raise scope.error(
                "unknown-range", f"cannot work out the size `{name}`", demand.node.span, help=help
            )
    for demand in sorted(demands, key=lambda each: not isinstance(each.node, tree.Name | tree.Rest)):
        meet(scope, demand)
    for value in found.values():
        if (
            isinstance(value, Scalar)
            and isinstance(value.expr, Affine)
            and not scope.sizes.never_negative(value.expr)
        ):
            _never_negative(scope, value.expr, demands, found)
    return replace(scope, argument_sizes=scope.argument_sizes.union(found))


def _never_negative(scope: Scope, size: Affine, demands: Sequence[Demand], found: dict[str, Value]) -> None:
    for demand in demands:
        names = [m.name for m in mentions(demand.node) if found.get(m.name) == Scalar(size, weak=True)]
        if names and not isinstance(demand.node, tree.Name):
            message = (
                f"{demand.subject.words} has {{0}} along axis {demand.axis}, so `{names[0]}` would be {{1}}"
            )
            fault = scope.diagnostic("shape-mismatch", message, demand.subject.span)
            require_of_shapes(scope, build.op("le", ZERO, size), fault, (demand.lengths[0], size))
            return


def _new_names(scope: Scope, demand: Demand) -> list[str]:
    def is_new(name: str) -> bool:
        value = scope.names.find(name)
        if value is None:
            return not scope.home.has_const(name)
        if isinstance(demand.node, tree.Rest):
            return not isinstance(value, Extents)
        # Only a sum of products can be solved for a size. A call or an `if` may take any value.
        return not is_integer(value) and _is_sum_of_products(demand.node)

    return list(dict.fromkeys(m.name for m in mentions(demand.node) if m.role != "call" and is_new(m.name)))


def _solve(scope: Scope, node: tree.Expression, name: str, length: Affine) -> Expr | None:
    """The value of the one new name in `node` that makes it `length`, if `node` is linear in that name."""
    if isinstance(node, tree.Name) or doubt(length):
        return length
    if sum(mention.name == name for mention in mentions(node)) > 1 or not _is_sum_of_products(node):
        return None

    def at(value: Affine) -> Affine:
        return fixed_extent(
            scope, scope.with_names({name: Scalar(value, weak=True)}).evaluate(node), "a size", node.span
        )

    offset = at(ZERO)
    factor, excess = scope.sizes.resolve(at(integer(1)) - offset), length - offset
    if not factor.terms and factor.constant:
        step = factor.constant
        if excess.constant % step == 0 and all(each % step == 0 for _, each in excess.terms):
            return Affine(
                tuple((variable, each // step) for variable, each in excess.terms), excess.constant // step
            )
    return None if free_indices(excess) else build.op("quot", excess, factor)


def _is_sum_of_products(node: tree.Node) -> bool:
    return all(
        each.operator in "+-*" if isinstance(each, tree.Link) else not isinstance(each, tree.Call | tree.If)
        for each in tree.walk(node)
    )


def meet(scope: Scope, demand: Demand) -> None:
    node, subject = demand.node, demand.subject
    text = source_text(node).replace("{", "{{").replace("}", "}}")

    def fault(axis: int) -> Diagnostic:
        should = "it must have {0}" if isinstance(node, tree.Constant) else f"`{text}` is {{0}}"
        message = f"{subject.words} has {{1}} along axis {axis}, but {should}"
        return scope.diagnostic("shape-mismatch", message, subject.span)

    # A size that varies with the indices around it need not be affine, so it is compared where it is used.
    size = scope.names.find(node.name) if isinstance(node, tree.Name) else None
    if isinstance(size, Scalar) and size.type == WEAK_INT and _varies_unevenly(size.expr):
        if (length := scope.length(demand.lengths[0]).expr) != size.expr:
            both = size.expr, length
            require_of_shapes(scope, build.op("eq", *both), fault(demand.axis), both)
        return
    wanted = declared_lengths(scope, node)
    if wanted is None:
        return
    if len(wanted) != len(demand.lengths):
        if scope.system.tolerate():
            return
        message = (
            f"`{text}` is {counted(len(wanted), 'axis')}, but {subject.words} has {len(demand.lengths)} there"
        )
        raise scope.error("shape-mismatch", message, subject.span)
    for axis, (actual, declared) in enumerate(zip(demand.lengths, wanted, strict=True), demand.axis):
        agree(scope, declared, actual, fault(axis))


def _varies_unevenly(expr: Expr) -> bool:
    return bool(free_indices(expr)) and not isinstance(expr, Affine)


def declared_lengths(scope: Scope, node: tree.Expression | tree.Rest) -> tuple[Affine, ...] | None:
    """None for a `..rest` that no parameter's type has given lengths."""
    if isinstance(node, tree.Rest):
        pack = scope.names.find(node.name)
        return pack.lengths if isinstance(pack, Extents) else None
    return (fixed_extent(scope, scope.evaluate(node), "a size", node.span),)


def held_to(scope: Scope, value: Value, node: tree.Type | None, subject: Subject) -> Value:
    """The value of a `let` or a function whose type is declared."""
    if node is None or isinstance(value, Nothing):
        return value
    demands: list[Demand] = []
    value = conform(scope, value, node, subject, demands)
    for demand in demands:
        meet(scope, demand)
    return value
