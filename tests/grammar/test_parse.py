"""Well-formed source gives the tree that it says."""

import pytest

from einc.grammar import parse, tree


def show(node):
    """An expression with all its grouping made plain."""
    match node:
        case tree.Constant(value=value):
            return repr(value)
        case tree.Name(name=name) | tree.NamedType(name=name):
            return name
        case tree.Chain(first=first, links=links):
            return f"({show(first)} {' '.join(f'{link.operator} {show(link.operand)}' for link in links)})"
        case tree.Unary(operator=operator, operand=operand):
            return f"({operator}{show(operand)})"
        case tree.Field(base=base, position=position):
            return f"{show(base)}#{position}"
        case tree.Rest(name=name):
            return f"..{name}"
        case tree.Path(parts=parts):
            return "::".join(parts)
        case tree.Argument(name=name, value=value):
            return f"{name}={show(value)}" if name else show(value)
        case tree.Parameter(name=name):
            return name
        case tree.Effect(expression=expression):
            return show(expression)
        case tree.Ranged():
            dots = "..=" if node.closed else ".."
            return f"{node.index.name} in {'rev ' * node.reverse}{show(node.start)}{dots}{show(node.stop)}"
    title = node.operator if isinstance(node, tree.Reduction) else type(node).__name__
    return f"{title}<{', '.join(map(show, tree.children(node)))}>"


def statements(text):
    return parse(text, "model.ein").statements


def shown(text):
    return [show(statement) for statement in statements(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b + c * d / e % f", "(a - b + (c * d / e % f))"),
        ("a || b && c < d + 1", "(a || (b && (c < (d + 1))))"),
        ("-x ** 2", "(-(x ** 2))"),
        ("a ** -b ** c", "(a ** (-(b ** c)))"),
        ("!a == b", "((!a) == b)"),
        ("a<=b", "(a <= b)"),
        ("a!=-b", "(a != (-b))"),
        ("-x as f32 * 2", "(Cast<(-x), f32> * 2)"),
        ("x as i32 as f32 < 3", "(Cast<Cast<x, i32>, f32> < 3)"),
        ("a / @y / @x * 2", "(a / Derivative<y, x> * 2)"),
        ("-@y[0] / @x ** 2", "(-(Derivative<Index<y, 0>, x> ** 2))"),
        ("a || b |> f |> g(1, by = 2)", "Pipeline<(a || b), f, Call<g, 1, by=2>>"),
        ("x |> |v| v + 1", "Pipeline<x, Lambda<v, (v + 1)>>"),
        ("f(|| 1, |h, x| h || x, | | 2)", "Call<f, Lambda<1>, Lambda<h, x, (h || x)>, Lambda<2>>"),
        ("f(a == b, a = b,)", "Call<f, (a == b), a=b>"),
        ("s.0.1", "s#0#1"),
        ("s[t].0 + f(x).10", "(Index<s, t>#0 + Call<f, x>#10)"),
        ("(n)", "Parenthesised<n>"),
        ("(n,)", "Tuple<n>"),
        ("[[1, 2], []]", "Array<Array<1, 2>, Array<>>"),
        ("x[..rows, t - 1][0]", "Index<Index<x, ..rows, (t - 1)>, 0>"),
        ("max[i, j in 0..n](x)", "max<i, j in 0..n, x>"),
        ("sum[k in 1..=5, ..r](x)", "sum<k in 1..=5, ..r, x>"),
        ("sum[k in 1.0..2.5](x)", "sum<k in 1.0..2.5, x>"),
        ("sum[k in s.0..s.1](x)", "sum<k in s#0..s#1, x>"),
        ("sum[k in rev(-1..T - 1)](x)", "sum<k in rev (-1)..(T - 1), x>"),
        ("sum[k in rev..n](rev(k))", "sum<k in rev..n, Call<rev, k>>"),
        ("experts[e](x)", "Call<Index<experts, e>, x>"),
        ("max(a, b)", "Call<max, a, b>"),
        ("std::math::exp(x)", "Call<std::math::exp, x>"),
        ("1 + if a { 2 } else { 3 } * 4", "(1 + (If<Branch<a, Block<2>>, Block<3>> * 4))"),
        ("if a { 1 } else if b { 2 }", "If<Branch<a, Block<1>>, Branch<b, Block<2>>>"),
        (
            "[1e-5, 1_000, 1., .5, 2E+3, 1.e2, 0xff, 007]",
            "Array<1e-05, 1000, 1.0, 0.5, 2000.0, 100.0, 255, 7>",
        ),
        ("x*.5-.25", "((x * 0.5) - 0.25)"),
        ("[true, false, none]", "Array<True, False, None>"),
        (r'"a \"b\" // c\n\alpha"', repr('a "b" // c\n\\alpha')),
        ("match + for + lambda + letter + inner", "(match + for + lambda + letter + inner)"),
    ],
)
def test_expressions(text, expected):
    assert shown(text) == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("let (a, (b, c)) = p", "Let<TuplePattern<a, TuplePattern<b, c>>, p>"),
        ("let (a) = p", "Let<a, p>"),
        ("let p: (f32, [int]) = q", "Let<p, TupleType<f32, ArrayType<int, AnySize<>>>, q>"),
        ("h[t in 1..T, -1] = x", "Clause<h, t in 1..T, (-1), x>"),
        ("z[g]: f32 = x", "Clause<z, g, f32, x>"),
        ("let max[i] = x", "Clause<max, i, x>"),
        (
            "let g[t]: [float; T, 4 * H, ?, ..r] = x",
            "Clause<g, t, ArrayType<float, T, (4 * H), AnySize<>, ..r>, x>",
        ),
        ("let y = x where i = o + k, i > 0", "Let<y, Where<x, Binding<i, (o + k)>, (i > 0)>>"),
        ("let y[k] = x where c until d", "Clause<y, k, Where<x, c>, d>"),
        ("const N: int = 4", "Const<N, int, 4>"),
        ("{ let a = 1; assert(a); a; }", "Block<Let<a, 1>, Call<assert, a>, a>"),
    ],
)
def test_statements(text, expected):
    assert shown(text) == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\nb;;\n\nc", ["a", "b", "c"]),
        ("a\n- b", ["(a - b)"]),
        ("a\n-b", ["a", "(-b)"]),
        ("a\n-\nb", ["(a - b)"]),
        ("a // why\n\n  // more\n  * b", ["(a * b)"]),
        ("a +\n b\n |> f", ["Pipeline<(a + b), f>"]),
        ("a\n as f32", ["Cast<a, f32>"]),
        ("a\n(b)\n[c]\n!d", ["a", "Parenthesised<b>", "Array<c>", "(!d)"]),
        ("(a\n-b)", ["Parenthesised<(a - b)>"]),
        ("f({ a\n-b\n})", ["Call<f, Block<a, (-b)>>"]),
        ("if a\n{ 1 }\nelse\n{ 2 }", ["If<Branch<a, Block<1>>, Block<2>>"]),
        ("h[k]\n= a\nwhere b,\nc\nuntil d\ne", ["Clause<h, k, Where<a, b, c>, d>", "e"]),
        ("let f = |v|\n v\n|w| w", ["Let<f, Lambda<v, v>>", "Lambda<w, w>"]),
        ("use std::math::*\n-x", ["Use<>", "(-x)"]),
        ("fn f() { 1 } fn g()\n{ 2 } x", ["Function<Block<1>>", "Function<Block<2>>", "x"]),
        ("", []),
        ("// nothing", []),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_line_breaks(text, expected, line_end):
    assert shown(text.replace("\n", line_end)) == expected


def test_function():
    (function,) = statements(
        "//// ---\n/// Smooths.\n///\n///     y = ema(x)\n#[batch(B)]\n// aside\npub fn ema(\n"
        '    x: [float; T, // time\n  B],\n    const n: int = 2 * 4,\n mode = "a  // b",\n w: [f32; *],\n'
        ") -> f32 { x }"
    )
    assert (function.name, function.public, function.doc) == ("ema", True, "Smooths.\n\n    y = ema(x)")
    assert [(each.name, show(each.arguments[0])) for each in function.attributes] == [("batch", "B")]
    assert [(each.name, each.const, each.type_text, each.default_text) for each in function.parameters] == [
        ("x", False, "[float; T, B]", ""),
        ("n", True, "int", "2 * 4"),
        ("mode", False, "", '"a  // b"'),
        ("w", False, "[f32; *]", ""),
    ]
    assert function.parameters[3].type.axes is None
    assert (show(function.result), show(function.body.result)) == ("f32", "x")


def test_a_doc_comment_stays_with_the_function_below_it():
    module = statements("/// The file.\nconst N = 1\nfn f() { 1 }\n/// Gee.\nfn g() { 1 }\nfn h() { 1 }")
    assert [(each.doc, each.public) for each in module[1:]] == [("", False), ("Gee.", False), ("", False)]


def test_imports():
    uses = statements(
        "use cells::step as f\npub use std::{\n ml::{lstm, gru as g},\n math::*\n}\nuse std::ml"
    )
    assert [(use.path, use.alias, use.glob, use.public) for use in uses] == [
        (("cells", "step"), "f", False, False),
        (("std", "ml", "lstm"), None, False, True),
        (("std", "ml", "gru"), "g", False, True),
        (("std", "math"), None, True, True),
        (("std", "ml"), None, False, False),
    ]


def test_spans():
    module = parse("\ufeff// é\r\n\tlet ŷ[t] = 0.5 * h[t + 1] + a\r\n  - (b\r\n+ c)", "m.ein")
    places = [
        (span.line, span.text[span.column - 1 :][: span.width])
        for span in (n.span for n in tree.walk(module) if isinstance(n, tree.Clause | tree.Link | tree.Index))
    ]
    assert places == [
        (2, "ŷ[t]"),
        (2, "0.5 * h[t + 1]"),
        (2, "h[t + 1]"),
        (2, "t + 1"),
        (2, "0.5 * h[t + 1] + a"),
        (3, "- (b"),
        (4, "+ c"),
    ]


def test_text_pasted_from_a_paper():
    assert shown('a\xa0−\u2009b\n− c == "−\xa0"') == ["((a - b - c) == '−\\xa0')"]


def test_names_are_normalised_as_python_does():
    keyword = eval("dict(y\u0302=0, \u00b5=0, ϕ=0, xₜ=0, 温度=0)")
    assert shown("y\u0302; \u00b5; ϕ; xₜ; 温度") == list(keyword)


def depth(node):
    level, count = [node], 0
    while level:
        level, count = [child for each in level for child in tree.children(each)], count + 1
    return count


@pytest.mark.parametrize(
    "text",
    [" + ".join(["x"] * 2000), "x" + " |> f" * 2000, "if a { 1 }" + " else if b { 2 }" * 2000],
    ids=["sum", "pipeline", "branches"],
)
def test_long_source_makes_a_shallow_tree(text):
    module = parse(text, "m.ein")
    assert len(list(tree.children(module.statements[0].expression))) >= 2000
    assert depth(module) <= 6


def test_the_deepest_tree():
    pairs = tree.MAX_DEPTH - 3
    assert depth(parse("(" * pairs + "x" + ")" * pairs, "m.ein")) == tree.MAX_DEPTH
