"""From source text to a syntax tree, or to an error that says what was expected."""

from collections.abc import Iterator
from itertools import islice

from lark import ParseTree, Token, Tree
from lark.exceptions import UnexpectedToken, VisitError

from einc.grammar import remedies, tree
from einc.grammar.builder import TreeBuilder
from einc.grammar.diagnosis import END, Failure, diagnose
from einc.grammar.postlexer import PostLexer
from einc.grammar.source import SourceText, syntax_error
from einc.grammar.tables import lark_parser
from einc.runtime.errors import Diagnostic, EincError, Span, error

MAX_CHARACTERS = 1_000_000
MAX_TOKENS = 40_000

_TOKENS_BETWEEN_CHECKS = 2000
_WHEN_TOO_LONG = "pass data as arguments, or split the file with `use`"


def parse(text: str, file: str) -> tree.Module:
    """The tree of a whole file. `file` is the name that spans and errors show."""
    if len(text) > MAX_CHARACTERS:
        message = f"`{file}` has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}"
        raise error(Diagnostic("limit", message, help=_WHEN_TOO_LONG))
    source = SourceText(text, file)
    try:
        module = TreeBuilder(source).transform(_parse_tree(source))
    except VisitError as wrapped:
        raise wrapped.orig_exc from None
    _check(module)
    return module


def _parse_tree(source: SourceText) -> ParseTree:
    parser = lark_parser().parse_interactive(source.plain)
    lexed: Iterator[Token] = parser.lexer_thread.lex(parser.parser_state)  # type: ignore[no-untyped-call]
    tokens = PostLexer().process(_counted(lexed, source))
    before: list[Token] = []
    end = Token(END, "", start_pos=len(source.plain), end_pos=len(source.plain))
    try:
        for token in tokens:
            parser.feed_token(token)
            before.append(token)
            if len(before) % _TOKENS_BETWEEN_CHECKS == 0 and _runs_away(parser.parser_state.value_stack):
                raise _too_deep(source.token_span(token))
        result: ParseTree = parser.feed_token(end)
        return result
    except UnexpectedToken as unexpected:
        terminals: set[str] = parser.accepts()  # type: ignore[no-untyped-call]
        failure = Failure(before, unexpected.token, tokens, frozenset(map(_spelling, terminals)))
    raise diagnose(failure, source)


def _counted(lexed: Iterator[Token], source: SourceText) -> Iterator[Token]:
    """All are counted before any is parsed, which takes several times as long."""
    tokens = list(islice(lexed, MAX_TOKENS + 1))
    if len(tokens) > MAX_TOKENS:
        message = f"this file has more than {MAX_TOKENS:,} names, numbers, symbols and line ends"
        raise error(Diagnostic("limit", message, source.token_span(tokens[-1]), help=_WHEN_TOO_LONG))
    return iter(tokens)


def _runs_away(stack: list[object]) -> bool:
    """Whether the tree is already too deep, to the right as in `- - x` or to the left as in `x[0][0]`."""
    leftmost = stack
    for _ in range(tree.MAX_DEPTH):
        leftmost = [child for value in leftmost if isinstance(value, Tree) for child in value.children[:1]]
    # No level of the tree holds ten entries of the parser's stack.
    return bool(leftmost) or len(stack) > 10 * tree.MAX_DEPTH


def _spelling(terminal: str) -> str:
    fixed = {each.name: each.pattern.value for each in lark_parser().terminals if each.pattern.type == "str"}
    return fixed.get(terminal, terminal)


def _check(module: tree.Module) -> None:
    """What shows only in the whole tree: its depth, and ranges that no clause or reduction claimed."""
    pending: list[tuple[tree.Node, int]] = [(module, 1)]
    while pending:
        node, depth = pending.pop()
        if depth > tree.MAX_DEPTH:
            raise _too_deep(node.span)
        below = list(tree.children(node))
        for child in below:
            if isinstance(node, tree.Index) and isinstance(child, tree.Ranged):
                raise syntax_error("a read cannot introduce an index", child.span, remedies.RANGE)
        pending.extend((child, depth + 1) for child in reversed(below))


def _too_deep(span: Span) -> EincError:
    message = f"this is nested more than {tree.MAX_DEPTH} levels deep"
    return error(Diagnostic("limit", message, span, help="name some of its parts with `let`"))
