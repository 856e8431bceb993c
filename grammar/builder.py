"""From Lark's parse tree to the syntax tree. Each method is named after a rule of `ein.lark`."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, cast

from lark import Token, v_args
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive

from einc.grammar import literals, remedies, tree
from einc.grammar.postlexer import COMPARISONS
from einc.grammar.source import SourceText, syntax_error
from einc.grammar.tree import Expression, Name, Pattern, Statement, Type
from einc.runtime.errors import Span

_STRING_OR_GAP = re.compile(r'("(?:[^"\\]|\\.)*")|(?:\s|//.*)+')

_Subscript = Expression | tree.Ranged | tree.Rest
_Range = tuple[Expression, Token, Expression]


@dataclass(frozen=True)
class _Operation:
    """A link before its chain, and so its span, is known."""

    meta: Meta
    operator: str
    operand: Expression


@v_args(meta=True, inline=True)
class TreeBuilder(Transformer_NonRecursive[Token, tree.Module]):
    def __init__(self, source: SourceText) -> None:
        super().__init__(visit_tokens=False)
        self._source = source
        # Lark would wrap a method anew for each node.
        vars(self).update({rule: getattr(self, rule) for rule in vars(TreeBuilder) if rule[0] != "_"})

    def _span(self, meta: Meta) -> Span:
        return self._source.span(meta.start_pos, meta.end_pos)

    def group(self, _: Meta, *items: object) -> tuple[object, ...]:
        return items

    def quoted(self, meta: Meta, node: tree.Node) -> tuple[tree.Node, str]:
        """A node with its source text, on one line and without comments."""
        text = self._source.text[meta.start_pos : meta.end_pos]
        return node, _STRING_OR_GAP.sub(lambda found: found[1] or " ", text)

    # Statements

    def module(self, _: Meta, *statements: Statement | list[tree.Use]) -> tree.Module:
        return tree.Module(self._source.span(0, len(self._source.text)), _flattened(statements))

    def block(self, meta: Meta, *items: Statement | list[tree.Use]) -> tree.Block:
        statements = _flattened(items)
        if statements and isinstance(last := statements[-1], tree.Effect):
            return tree.Block(self._span(meta), statements[:-1], last.expression)
        return tree.Block(self._span(meta), statements, None)

    def effect(self, meta: Meta, expression: Expression) -> tree.Effect:
        return tree.Effect(self._span(meta), expression)

    def let(self, meta: Meta, pattern: Pattern, type: Type | None, value: Expression) -> tree.Let:
        return tree.Let(self._span(meta), pattern, type, value)

    def tuple_pattern(self, meta: Meta, *items: Pattern) -> tree.TuplePattern:
        return tree.TuplePattern(self._span(meta), items)

    def clause(
        self, _: Meta, head: Expression, type: Type | None, body: Expression, until: Expression | None
    ) -> tree.Clause:
        match head:
            case tree.Index(span, Name() as name, slots):
                return tree.Clause(span, name, slots, type, body, until)
            case tree.Index(base=tree.Index()):
                raise syntax_error("a definition has one list of slots", head.span, remedies.PAIRS["]", "["])
            case tree.Tuple(items=(tree.Index(), *_)):
                raise syntax_error("a definition has one name", head.span, remedies.SEVERAL_FAMILIES)
            case Name() | tree.Tuple() | tree.Field():
                raise remedies.ASSIGNMENT.at(head.span)
        remedy = "write `let x = ...`, `h[t] = ...` or `fn f(x) { ... }` to define, and `==` to compare"
        raise syntax_error("expected a name or an indexed name before `=`", head.span, remedy)

    def body(self, meta: Meta, body: Expression, *items: tree.Binding | Expression) -> tree.Where:
        return tree.Where(self._span(meta), body, items)

    def binding(self, meta: Meta, name: Name, value: Expression) -> tree.Binding:
        return tree.Binding(self._span(meta), name, value)

    def const(
        self, meta: Meta, public: Token | None, name: Name, type: Type | None, value: Expression
    ) -> tree.Const:
        return tree.Const(self._span(meta), name, type, value, public is not None)

    # Functions

    def function(
        self,
        _: Meta,
        attributes: tuple[tree.Attribute, ...] | None,
        public: Token | None,
        doc: Token,
        name: Name,
        parameters: tuple[tree.Parameter, ...],
        result: Type | None,
        body: tree.Block,
    ) -> tree.Function:
        lines = [self._source.text[start:end].removeprefix("///").rstrip() for start, end in doc.value]
        text = textwrap.dedent("\n".join(lines)).strip("\n")
        return tree.Function(
            name.span, name.name, parameters, result, body, public is not None, attributes or (), text
        )

    def attribute(self, meta: Meta, name: Token, *arguments: Expression) -> tree.Attribute:
        return tree.Attribute(self._span(meta), str(name), arguments)

    def parameters(self, _: Meta, *parameters: tree.Parameter) -> tuple[tree.Parameter, ...]:
        _refuse_repeats("parameter", parameters)
        return parameters

    def parameter(
        self,
        meta: Meta,
        const: object,
        name: Name,
        annotation: tuple[Type, str] | None,
        default: tuple[Expression, str] | None,
    ) -> tree.Parameter:
        type, type_text = annotation or (None, "")
        value, value_text = default or (None, "")
        return tree.Parameter(self._span(meta), name.name, type, value, bool(const), type_text, value_text)

    def lambda_parameter(self, meta: Meta, name: Name, annotation: tuple[Type, str] | None) -> tree.Parameter:
        return self.parameter(meta, None, name, annotation, None)

    def function_literal(
        self, meta: Meta, parameters: tuple[tree.Parameter, ...], body: Expression
    ) -> tree.Lambda:
        return tree.Lambda(self._span(meta), parameters, body)

    # Imports

    def use(self, meta: Meta, public: Token | None, imports: list[tree.Use]) -> list[tree.Use]:
        self._refuse_python(meta, imports[0].path)
        return [replace(item, public=public is not None) for item in imports]

    def one_import(self, meta: Meta, name: Token, alias: Token | None) -> list[tree.Use]:
        return [tree.Use(self._span(meta), (str(name),), alias and str(alias), False, False)]

    def glob_import(self, meta: Meta, name: Token) -> list[tree.Use]:
        return [tree.Use(self._span(meta), (str(name),), None, True, False)]

    def inner_imports(self, meta: Meta, name: Token, *groups: list[tree.Use]) -> list[tree.Use]:
        imports = [replace(item, path=(str(name), *item.path)) for group in groups for item in group]
        return imports if len(imports) > 1 else [replace(imports[0], span=self._span(meta))]

    def _refuse_python(self, meta: Meta, path: tuple[str, ...]) -> None:
        """Einlang reaches Python by paths such as `python::numpy::load`."""
        if path[0] == "python":
            raise remedies.PYTHON.at(self._span(meta))

    # Types

    def named_type(self, meta: Meta, name: Token) -> tree.NamedType:
        return tree.NamedType(self._span(meta), str(name))

    def array_type(
        self, meta: Meta, element: tree.NamedType, *axes: Expression | tree.AnySize | tree.Rest
    ) -> tree.ArrayType:
        return tree.ArrayType(self._span(meta), element, axes or (tree.AnySize(self._span(meta)),))

    def any_rank_type(self, meta: Meta, element: tree.NamedType) -> tree.ArrayType:
        return tree.ArrayType(self._span(meta), element, None)

    def any_size(self, meta: Meta) -> tree.AnySize:
        return tree.AnySize(self._span(meta))

    def tuple_type(self, meta: Meta, *items: Type) -> tree.TupleType:
        return tree.TupleType(self._span(meta), items)

    # Operators

    def pipeline(self, meta: Meta, source: Expression, *stages: Expression) -> tree.Pipeline:
        return tree.Pipeline(self._span(meta), source, stages)

    def link(self, meta: Meta, operator: Token, operand: Expression) -> _Operation:
        return _Operation(meta, str(operator), operand)

    def chain(self, meta: Meta, first: Expression, *operations: _Operation) -> tree.Chain:
        if len(operations) > 1 and operations[0].operator in COMPARISONS:
            left, right = operations[0].operator, operations[1].operator
            remedy = f"write `a {left} b && b {right} c`"
            raise syntax_error("comparisons cannot be chained", self._span(operations[1].meta), remedy)
        links = []
        for operation in operations:
            # A span holds one line, and an error about a later line should point there.
            start = meta if operation.meta.line == meta.line else operation.meta
            span = self._source.span(start.start_pos, operation.meta.end_pos)
            links.append(tree.Link(span, operation.operator, operation.operand))
        return tree.Chain(self._span(meta), first, tuple(links))

    def cast(self, meta: Meta, operand: Expression, type: Type) -> tree.Cast:
        return tree.Cast(self._span(meta), operand, type)

    def unary(self, meta: Meta, operator: Token, operand: Expression) -> tree.Unary:
        return tree.Unary(self._span(meta), "-" if operator == "-" else "!", operand)

    def derivative(self, meta: Meta, of: Expression, respect: Expression) -> tree.Derivative:
        return tree.Derivative(self._span(meta), of, respect)

    # Indexing and calls

    def index(self, meta: Meta, base: Expression, *subscripts: _Subscript) -> tree.Index:
        # Ranges pass for now: a clause or a reduction may yet claim them. `parse` refuses those left over.
        return tree.Index(self._span(meta), base, cast(tuple[Expression | tree.Rest, ...], subscripts))

    def ranged(self, meta: Meta, index: Name, reverse: Token | None, bounds: _Range) -> tree.Ranged:
        start, dots, stop = bounds
        return tree.Ranged(self._span(meta), index, start, stop, dots == "..=", reverse is not None)

    def forward_range(self, meta: Meta, index: Name, bounds: _Range) -> tree.Ranged:
        return self.ranged(meta, index, None, bounds)

    def rest(self, meta: Meta, name: Token) -> tree.Rest:
        return tree.Rest(self._span(meta), str(name))

    def field(self, meta: Meta, base: Expression, field: Token) -> tree.Field:
        return tree.Field(self._span(meta), base, int(literals.number(field[1:], self._span(meta))))

    def argument(self, meta: Meta, name: Name | None, value: Expression) -> tree.Argument:
        return tree.Argument(self._span(meta), name.name if name else None, value)

    def call(self, meta: Meta, function: Expression, *arguments: tree.Argument) -> tree.Call | tree.Reduction:
        match function:
            case tree.Index(base=Name(name=operator), subscripts=indices) if operator in tree.REDUCTIONS:
                return _reduction(self._span(meta), operator, indices, arguments)
        for earlier, later in pairwise(arguments):
            if earlier.name is not None and later.name is None:
                remedy = "name it too, or move it before the named ones"
                raise syntax_error("an argument with no name follows a named one", later.span, remedy)
        _refuse_repeats("argument", arguments)
        return tree.Call(self._span(meta), function, arguments)

    # Atoms

    def name(self, meta: Meta, name: Token) -> Name:
        return Name(self._span(meta), str(name))

    def path(self, meta: Meta, *parts: Token) -> tree.Path:
        self._refuse_python(meta, parts)
        return tree.Path(self._span(meta), tuple(map(str, parts)))

    def word(self, meta: Meta, word: Token) -> tree.Constant:
        return tree.Constant(self._span(meta), {"true": True, "false": False, "none": None}[word])

    def number(self, meta: Meta, text: Token) -> tree.Constant:
        return tree.Constant(self._span(meta), literals.number(text, self._span(meta)))

    def string(self, meta: Meta, _: Token) -> tree.Constant:
        quoted = self._source.text[meta.start_pos : meta.end_pos]
        return tree.Constant(self._span(meta), literals.string(quoted))

    def parenthesised(self, meta: Meta, inner: Expression) -> tree.Parenthesised:
        return tree.Parenthesised(self._span(meta), inner)

    def tuple_literal(self, meta: Meta, *items: Expression) -> tree.Tuple:
        return tree.Tuple(self._span(meta), items)

    def array(self, meta: Meta, *items: Expression) -> tree.Array:
        return tree.Array(self._span(meta), items)

    def conditional(self, meta: Meta, *parts: Any) -> tree.If:
        return tree.If(self._span(meta), parts[:-1], parts[-1])

    def branch(self, meta: Meta, condition: Expression, body: tree.Block) -> tree.Branch:
        return tree.Branch(self._span(meta), condition, body)


def _flattened(items: Iterable[Statement | list[tree.Use]]) -> tuple[Statement, ...]:
    return tuple(statement for item in items for statement in (item if isinstance(item, list) else [item]))


def _refuse_repeats(kind: str, nodes: Iterable[tree.Parameter | tree.Argument]) -> None:
    seen = set()
    for node in nodes:
        if node.name is not None and node.name in seen:
            raise syntax_error(f"the {kind} `{node.name}` appears twice", node.span)
        seen.add(node.name)


def _reduction(
    span: Span, operator: str, subscripts: tuple[_Subscript, ...], arguments: tuple[tree.Argument, ...]
) -> tree.Reduction:
    remedy = f"write `{operator}[k](x[k])` or `{operator}[k in 0..n](x[k])`"
    indices = []
    for index in subscripts:
        if not isinstance(index, Name | tree.Ranged | tree.Rest):
            raise syntax_error(f"expected the name of an index for `{operator}`", index.span, remedy)
        indices.append(index)
    if len(arguments) != 1 or arguments[0].name is not None:
        raise syntax_error(f"`{operator}[...]` takes one expression", span, remedy)
    return tree.Reduction(span, operator, tuple(indices), arguments[0].value)
