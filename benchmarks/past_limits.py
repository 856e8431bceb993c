"""Programs that are past one limit each."""

from benchmarks.large_programs import SHAPES


def _main(*lines: str) -> str:
    return "\n".join(["pub fn f(x: [float; T, B]) {", *lines, "}"])


def _doubling(step: str, last: str = "v") -> str:
    functions = [f"fn g{k}(v) {{ {step.format(g=f'g{k + 1}')} }}" for k in range(60)]
    return "\n".join([*functions, f"fn g60(v) {{ {last} }}", _main("g0(x)")])


def _nested_recurrences(depth: int, body: str = "x[0, 0]") -> str:
    for k in range(depth):
        step = f"let h{k}[t{k} in 0..T] = sin(h{k}[t{k} - 1]) + {body}"
        body = f"{{ let h{k}[-1] = 0.0; {step}; h{k}[T - 1] }}"
    return _main(body)


def _hard_questions() -> str:
    """Each read is out of bounds only if some of twenty large numbers add up to another."""
    ranges = ", ".join(f"i{n} in 0..2" for n in range(20))
    totals = (" + ".join(f"{pow(7, 20 * k + n + 9, 9999991)} * i{n}" for n in range(20)) for k in range(16))
    return _main(" + ".join(f"sum[{ranges}](if {t} == 51234567 {{ x[T, 0] }} else {{ 0 }})" for t in totals))


def _overlaps() -> str:
    sizes = ", ".join(f"p{n}: int" for n in range(14))
    clauses = "; ".join(f"let y[(p{n})] = {n}" for n in range(14))
    return f"pub fn f({sizes}) {{ let y[i in 0..99] = 0; {clauses}; y }}"


PAST_LIMITS = {
    "characters": "// " + "-" * 10**7,
    "tokens": SHAPES["chain_of_scalars"](20_000),
    "line ends": "\n" * 900_000,
    "digits": _main("1" * 100_000),
    "brackets": _main("(" * 10_000 + "x" + ")" * 10_000),
    "signs": _main("-" * 30_000 + "x"),
    "calls in calls": SHAPES["deep_calls"](1000),
    "a function of itself": _main("let g = |h| h(h)", "g(g)"),
    "calls that double": _doubling("{g}(v) + {g}(v + 1)"),
    "tuples that double": _main("let p = x", *["let p = (p, p)"] * 60, "p"),
    "lists that double": _main("let p = 1.0", *["let p = [p, p]"] * 60, "p"),
    "recurrences that double": _doubling(
        "{g}({g}(v))", "let h[-1, b in 0..len(v[0])] = 0.0; let h[t, b] = h[t - 1, b] + v[t, b]; h"
    ),
    "an unrolled list": _main("let g = [" + "sin, " * 200 + "]", "sum[i, j, k](g[i](g[j](g[k](x[0, 0]))))"),
    "operations": SHAPES["many_calls"](15_000),
    "clauses": SHAPES["chain_of_recurrences"](850),
    "nested recurrences": _nested_recurrences(12),
    "passes": _nested_recurrences(6, " + ".join(["sin(x[0, 0])"] * 1000)),
    "rank": _main(f"let y[{', '.join(f'i{k} in 0..1' for k in range(100))}] = 1.0", "y"),
    "rank of a parameter": f"pub fn f(x: [float; {', '.join(['N'] * 100)}]) {{ x }}",
    "a position": _main("let y[i in 0..1152921504606846976] = 0", "y[0]"),
    "overlaps": _overlaps(),
    "hard questions": _hard_questions(),
}
