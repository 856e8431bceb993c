"""One kernel at one signature: its inputs, its body, and what it gives back."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from einc.compiler.frontend.assembly import assemble
from einc.compiler.frontend.blocks import definitions
from einc.compiler.frontend.calls import Argument, matched, run_body, with_parameters
from einc.compiler.frontend.checks import agree
from einc.compiler.frontend.expressions import evaluate
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.frontend.mentions import block_mentions, mentions, size_names, variables_in
from einc.compiler.frontend.modules import Item, Module, load_module, suggestion
from einc.compiler.frontend.ordering import Order
from einc.compiler.frontend.parts import Parts, outer_block
from einc.compiler.frontend.recurrences import Defined
from einc.compiler.frontend.results import Results, is_returnable
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import check_rank
from einc.compiler.frontend.system import System
from einc.compiler.frontend.values import (
    Axis,
    Closure,
    List,
    Names,
    Scalar,
    Tuple,
    Type,
    Value,
    View,
    constant,
    is_integer,
)
from einc.compiler.ir import build
from einc.compiler.ir.equations import Input, Origin, Program
from einc.compiler.ir.expressions import Affine, Dim, Expr, Read, Variable, integer, size
from einc.compiler.ir.traversal import substitute, variables
from einc.grammar import tree
from einc.runtime.errors import Diagnostic, EincError, Span, error
from einc.runtime.signature import (
    ArrayKind,
    ConstantKind,
    FunctionKind,
    Kind,
    ListKind,
    Signature,
    Structure,
    TupleKind,
)


def elaborate(module: Module, signature: Signature, without: Parts = frozenset()) -> Program:
    """`without` are parts of the kernel to leave out, so as to look past their errors."""
    program = Kernel(module, signature, without).program()
    if signature.sizes:
        # The kernel may need a size at compile time.
        with suppress(EincError):
            return replace(program, general=elaborate(module, replace(signature, sizes=()), without))
    return program


class Kernel:
    def __init__(self, module: Module, signature: Signature, without: Parts) -> None:
        if signature.kernel not in module.declarations:
            help = suggestion(signature.kernel, list(module.declarations))
            raise error(Diagnostic("unknown-name", f"there is no kernel `{signature.kernel}`", help=help))
        self._signature = signature
        self._declaration = module.declarations[signature.kernel]
        item = module.namespace.export(signature.kernel)
        home, block = module.namespace, outer_block(module, signature.kernel, without)
        self._function, self._statements = None, block.statements
        if isinstance(item, Item) and isinstance(item.node, tree.Function):
            self._function, home = replace(item.node, body=block) if without else item.node, item.home
        reserved = {each.name.name for each in self._statements if isinstance(each, tree.Clause)}
        self.system = System(self._declaration.span, reserved, dict(signature.sizes))
        self._scope = Scope(self.system, evaluate, home, Names({}), Type(signature.float_type))
        self._fixed: set[str] = set()

    def program(self) -> Program:
        with deep_stack():
            spans = {parameter.name: parameter.span for parameter in self._declaration.parameters}
            arguments = [
                Argument(self._argument(name, kind, span), span, name)
                for name, kind in self._signature.arguments
                for span in [spans.get(name, self._declaration.span)]
            ]
            results = Results(self._scope)
            if self._function:
                result = self._call(self._function, arguments, results)
            else:
                result = self._main({each.name or "": each.value for each in arguments}, results)
            prints = tuple(
                tuple(results.add(value, "", span) for value in values)
                for span, values in sorted(self.system.prints, key=lambda p: (p[0].line, p[0].column))
            )
            name, span = self._signature.kernel, self._declaration.span
            return assemble(self.system, name, span, tuple(results.outputs), result, prints)

    def _argument(self, label: str, kind: Kind, span: Span) -> Value:
        match kind:
            case ArrayKind():
                return self._input(label, kind, span)
            case TupleKind(kinds) | ListKind(kinds):
                values = tuple(self._argument(f"{label}.{n}", each, span) for n, each in enumerate(kinds))
                return Tuple(values) if isinstance(kind, TupleKind) else List(values)
            case ConstantKind(value):
                if isinstance(value, int) and not -(2**63) <= value < 2**63:
                    raise self._scope.error("type-mismatch", f"`{label}` does not fit in 64 bits", span)
                self.system.specialised |= isinstance(value, int)
                return constant(value)
            case FunctionKind(source, name):
                item = load_module(source).namespace.export(name)
                if not (isinstance(item, Item) and isinstance(item.node, tree.Function)):
                    raise self._scope.error(
                        "type-mismatch", f"`{label}` must be a `pub fn`, not `{name}`", span
                    )
                return Closure(item.node, item.home, Names({}), frozenset(), self._scope.float_type)

    def _input(self, label: str, kind: ArrayKind, span: Span) -> Value:
        system = self.system
        check_rank(kind.rank, span)
        name = system.name(label, outermost=True)
        shape = tuple(
            system.sizes.given(system.name(f"{name}_dim{axis}"), Dim(name, axis), span)
            for axis in range(kind.rank)
        )
        system.inputs[name] = Input(name, kind.dtype, shape, Origin(label, span))
        if shape:
            axes, type = tuple(map(Axis, shape)), Type(kind.dtype, kind.weak)
            return View(
                array=name, label=label, stored=kind.dtype, type=type, shape=shape, axes=axes, span=span
            )
        system.sizes.scalar_inputs.add(name)
        expr = (
            system.sizes.given(name, None, span, label) if kind.dtype == "i64" else Read(name, (), kind.dtype)
        )
        value = Scalar(expr, kind.weak)
        if label in system.fixed and is_integer(value):
            fixed = self._fix(label, system.sizes.of(build.cast(expr, "i64"), span), span)
            return Scalar(build.cast(fixed, kind.dtype), kind.weak)
        return value

    def _fix(self, label: str, actual: Affine, span: Span) -> Affine:
        self._fixed.add(label)
        fixed = integer(self.system.fixed[label])
        message = f"`{label}` is fixed at {{0}} by the option `sizes`, but is {{1}}"
        agree(self._scope, fixed, actual, Diagnostic("shape-mismatch", message, span))
        return fixed

    def _define_size(self, label: str, expr: Expr, span: Span) -> Affine:
        """A size that a parameter's type names, defined straight from the lengths of the arguments."""
        sizes = self.system.sizes
        if label in self.system.fixed:
            self._fixed.add(label)
            return integer(self.system.fixed[label])
        if build.literal(expr) is not None or not sizes.is_static(expr):
            return sizes.of(expr, span, label)
        dims = {v: dim for v in variables(expr) if isinstance(dim := sizes.table[v.name].definition, Dim)}
        named = sizes.given(self.system.name(label), substitute(expr, dims), span, label)
        for variable in dims:
            if expr == size(variable.name):
                sizes.equal.setdefault(Variable(variable.name, is_size=True), named)
        return named

    def _check_fixed(self, choices: set[str]) -> None:
        for name in self.system.fixed:
            if name not in self._fixed:
                help = f"its sizes are {', '.join(sorted(choices))}" if choices else "it names no sizes"
                message = f"`{self._signature.kernel}` has no size `{name}`"
                raise self._scope.error("unknown-name", message, self._declaration.span, help=help)

    def _call(self, function: tree.Function, arguments: list[Argument], results: Results) -> Structure:
        given = matched(self._scope, function, arguments, function.span)
        scope = replace(self._scope, lineage=frozenset([function]))
        scope = with_parameters(scope, function, given, self._define_size)
        self._fixed |= size_names(function.parameters)
        self._check_fixed(size_names(function.parameters))
        span = (function.body.result or function).span
        result = results.add(run_body(scope, function), "", span)
        return (result, results.observed(self._signature)) if self._signature.observed else result

    def _main(self, inputs: Mapping[str, Value], results: Results) -> Structure:
        for parameter in self._declaration.parameters:
            if parameter.name not in inputs:
                raise self._scope.error(
                    "type-mismatch", f"`main` needs the input `{parameter.name}`", parameter.span
                )
        self._check_fixed({name for name, value in inputs.items() if is_integer(value)})
        bounds = {
            mention.name for mention in block_mentions(self._statements, None) if mention.role == "bound"
        }
        self.system.loose_inputs = {name: value for name, value in inputs.items() if name not in bounds}
        self.system.may_print = True
        scope = replace(self._scope, variables=variables_in(*self._statements))
        order, defined = definitions(
            scope.with_names(inputs).with_names(self.system.loose_inputs), self._statements
        )
        outputs = {name: results.add(value, name, span) for name, value, span in _unread(order, defined)}
        return outputs | results.observed(self._signature)


def _unread(order: Order, defined: Defined) -> Iterator[tuple[str, Value, Span]]:
    """The definitions that no definition outside their own recurrence reads, in the order of the text."""
    read = {
        (other, mention.name)
        for group in order.groups
        for reader in group.definitions
        for statement in reader.statements
        if not isinstance(statement, tree.Effect)
        for mention in mentions(statement)
        if (other := reader.sees[statement].get(mention.name)) and other not in group.definitions
        if mention.role != "slot" or is_integer(defined[other][mention.name])
    }
    places = {name: definition.statements[0].span for name, definition in order.last.items()}
    for name in sorted(places, key=lambda name: (places[name].line, places[name].column)):
        value = defined[order.last[name]][name]
        if (order.last[name], name) not in read and name != "_" and is_returnable(value):
            yield name, value, places[name]
