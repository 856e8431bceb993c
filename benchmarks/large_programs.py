"""Programs that are large in one way each. A shape gives the source of a kernel `f` for a size `n`."""


def _kernel(
    *lines: str, functions: tuple[str, ...] | list[str] = (), heading: str = "x: [float; T, B]"
) -> str:
    return "\n".join([*functions, f"pub fn f({heading}) {{", *lines, "}"])


def chain_of_scalars(n: int) -> str:
    steps = [f"let a = 0.5 * a + sin(a) * {k}" for k in range(n)]
    return _kernel("let y[t, b] = {", "let a = x[t, b]", *steps, "a }", "y")


def _doubling(start: str, step: str, use: str, n: int) -> str:
    """Each step uses the last one twice, so nothing may write the expression out as a tree."""
    steps = (f"let a = {step.format(k)}" for k in range(1, n + 1))
    return _kernel("let y[t in 0..T, b in 0..B] = {", f"let a = {start}", *steps, use + " }", "y")


def shared_conditions(n: int) -> str:
    return _doubling("t > b", "(a && t > {0}) || (!a && b < {0})", "if a { x[t - 1, b] } else { 0.0 }", n)


def shared_subscripts(n: int) -> str:
    return _doubling("t", "max(a - {0}, min(a, b))", "x[a, b]", n)


def shared_remainders(n: int) -> str:
    return _doubling("t", "mod(a + div(a, {0} + 1), T)", "x[a, b]", n)


def shared_branches(n: int) -> str:
    return _doubling("x[t, b]", "if a > {0} {{ a * 0.5 }} else {{ a + x[t, 0] }}", "a", n)


def shared_sums(n: int) -> str:
    return _doubling("x[t, b]", "sum[c](a * x[t, c]) + a", "a", n)


def shared_sizes(n: int) -> str:
    steps = (f"let n = max(n - {k}, min(n, B))" for k in range(1, n + 1))
    return _kernel("let n = T", *steps, "let y[t in 0..n] = x[t, 0]", "y")


def chain_of_arrays(n: int) -> str:
    steps = [f"let y{k + 1}[t, b] = tanh(y{k}[t, b]) + {k} * x[t, b]" for k in range(n)]
    return _kernel("let y0 = x", *steps, f"y{n}")


def chain_of_reductions(n: int) -> str:
    steps = [f"let y{k + 1}[t, b] = y{k}[t, b] / sum[c](y{k}[t, c])" for k in range(n)]
    return _kernel("let y0 = x", *steps, f"y{n}")


def chain_of_recurrences(n: int) -> str:
    steps = [
        f"let h{k + 1}[-1, b in 0..B] = 0.0\n"
        f"let h{k + 1}[t in 0..T, b] = tanh(h{k + 1}[t - 1, b] + h{k}[t, b])"
        for k in range(n)
    ]
    return _kernel("let h0 = x", *steps, f"h{n}")


def chain_of_filters(n: int) -> str:
    steps = [
        f"let h{k + 1}[-1] = 0.0\nlet h{k + 1}[t in 0..T] = 0.5 * h{k + 1}[t - 1] + h{k}[t]" for k in range(n)
    ]
    return _kernel("let h0[t] = x[t, 0]", *steps, f"h{n}")


def chain_of_stencils(n: int) -> str:
    steps = [f"let y{k + 1}[t in 0..T - {k + 1}, b] = y{k}[t, b] + y{k}[t + 1, b]" for k in range(n)]
    return _kernel("let y0 = x", *steps, f"y{n}")


def families_in_a_recurrence(n: int) -> str:
    steps = [
        f"let h{k}[-1, b in 0..B] = 0.0\nlet h{k}[t in 0..T, b] = tanh(h{(k + 1) % n}[t - 1, b] + x[t, b])"
        for k in range(n)
    ]
    return _kernel(*steps, "h0")


def families_in_a_step(n: int) -> str:
    steps = [f"let z{k + 1}[t in 0..T, b] = tanh(z{k}[t, b]) * z{k}[t, b]" for k in range(n)]
    first = "let z0[t in 0..T, b] = h[t - 1, b] + x[t, b]"
    return _kernel("let h[-1, b in 0..B] = 0.0", first, *steps, f"let h[t in 0..T, b] = z{n}[t, b]", "h")


def independent_results(n: int) -> str:
    steps = [f"let y{k}[t] = sum[b](x[t, b] * {k})" for k in range(n)]
    return _kernel(*steps, f"({', '.join(f'y{k}' for k in range(n))})")


def deep_calls(n: int) -> str:
    functions = [f"fn g{k}(v) {{ g{k + 1}(sin(v)) + {k} }}" for k in range(n)]
    return _kernel("g0(x)", functions=[*functions, f"fn g{n}(v) {{ v }}"])


def many_calls(n: int) -> str:
    return _kernel("x" + " |> g" * n, functions=["fn g(v) { sin(v) * 2 + v }"])


def many_functions(n: int) -> str:
    return _kernel("g0(x)", functions=[f"fn g{k}(v) {{ sin(v) + {k} }}" for k in range(n)])


def wide_sum(n: int) -> str:
    return _kernel("let y[t, b] = " + " + ".join(f"sin(x[t, b] + {k})" for k in range(n)), "y")


def many_taps(n: int) -> str:
    return _kernel(
        f"let y[t in 0..T - {n}, b] = " + " + ".join(f"{k}.5 * x[t + {k}, b]" for k in range(n)), "y"
    )


def many_lags(n: int) -> str:
    terms = " + ".join(f"0.00{k + 1} * h[t - {k + 1}, b]" for k in range(n))
    return _kernel(f"let h[t in -{n}..0, b in 0..B] = 0.0", f"let h[t in 0..T, b] = x[t, b] + {terms}", "h")


def many_clauses(n: int) -> str:
    return _kernel(*(f"let y[{k}, b] = x[0, b] * {k}" for k in range(n)), "y")


def overlapping_clauses(n: int) -> str:
    return _kernel(*(f"let y[t in {k}..T, b] = x[t, b] * {k}" for k in range(n)), "y")


def filtered_clauses(n: int) -> str:
    return _kernel(*(f"let y[t, b] = x[t, b] * {k} where x[t, b] > {k}" for k in range(n)), "y")


def many_branches(n: int) -> str:
    branches = "".join(f"if x[t, b] < {k} {{ sin(x[t, b]) * {k} }} else " for k in range(n))
    return _kernel(f"let y[t, b] = {branches}{{ 0.0 }}", "y")


def branches_on_an_index(n: int) -> str:
    branches = "".join(f"if t == {k} {{ x[{k}, b] }} else " for k in range(n))
    return _kernel(f"let y[t in 0..T, b in 0..B] = {branches}{{ 0.0 }}", "y")


def many_gathers(n: int) -> str:
    return _kernel("let y[t, b] = " + " + ".join(f"x[(x[t, b] * {k}) as int, b]" for k in range(n)), "y")


def many_assertions(n: int) -> str:
    return _kernel(*(f'assert(x[0, 0] != {k}.5, "no {k}")' for k in range(n)), "2 * x")


def long_literal(n: int) -> str:
    return _kernel(f"let w = [{', '.join(f'{k}.5' for k in range(n))}]", "let y[k, b] = w[k] * x[0, b]", "y")


def many_parameters(n: int) -> str:
    heading = ", ".join(["x: [float; T, B]", *(f"p{k}: [float; B]" for k in range(n))])
    return _kernel(
        "let y[t, b] = x[t, b] + " + " + ".join(f"p{k}[b]" for k in range(n)), "y", heading=heading
    )


def many_sizes(n: int) -> str:
    heading = ", ".join(["x: [float; T, B]", *(f"p{k}: [float; N{k}]" for k in range(n))])
    return _kernel(" + ".join(f"sum[i](p{k}[i])" for k in range(n)), heading=heading)


def stacked_layers(n: int) -> str:
    layer = (
        "fn layer(x, w) { let h[-1, j in 0..len(w)] = 0.0\n"
        "let h[t in 0..len(x), j] = tanh(sum[k](w[j, k] * (h[t - 1, k] + x[t, k]))); h }"
    )
    return _kernel("x" + " |> layer(w)" * n, functions=[layer], heading="x: [float; T, B], w: [float; B, B]")


SHAPES = {name: shape for name, shape in list(globals().items()) if callable(shape) and name[0] != "_"}
