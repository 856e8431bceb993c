"""One small program for each kind of equation, with arguments at which it is smooth."""

import numpy as np

_generator = np.random.default_rng(0)


def normal(*shape):
    return _generator.standard_normal(shape)


def positive(*shape):
    return _generator.uniform(0.3, 1.7, shape)


PROGRAMS = {
    "a scan with a cell before the start": (
        "let h[-1] = h0; let h[t in 0..len(x)] = tanh(a * h[t - 1] + x[t])",
        {"h0": 0.3, "a": 0.7, "x": normal(5)},
    ),
    "both directions": (
        """
        let f[0] = x[0]; let f[t in 1..len(x)] = sin(f[t - 1]) * x[t]
        let g[len(x) - 1] = 1.0; let g[t in rev(0..len(x) - 1)] = g[t + 1] * f[t] + x[t + 1]
        """,
        {"x": normal(5)},
    ),
    "a cell with gates": (
        """
        pub fn f(x: [float; T, B, I], W: [float; 2 * H, I], R: [float; 2 * H, H]) {
            let h[-1, b in 0..B, j in 0..H] = 0.0
            let h[t in 0..T, b] = cell(h[t - 1, b], x[t, b], W, R)
            h
        }
        fn cell(h: [float; H], x, W, R) {
            let z[g] = sum[i](W[g, i] * x[i]) + sum[k](R[g, k] * h[k])
            let mean = sum[g](z[g]) / (2 * H)
            let unit = (z - mean) / sqrt(sum[g]((z[g] - mean) ** 2) + 0.1)
            let next[j in 0..H] = sigmoid(unit[j]) * h[j] + tanh(unit[H + j])
            next
        }
        """,
        {"x": normal(3, 2, 2), "W": normal(4, 2), "R": normal(4, 2)},
    ),
    "a table": (
        """
        let D[-1, j in -1..len(y)] = if j == -1 { 0.0 } else { inf }
        let D[i in 0..len(x), -1] = inf
        let D[i in 0..len(x), j in 0..len(y)] =
            abs(x[i] - y[j]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
        let cost = D[len(x) - 1, len(y) - 1]
        """,
        {"x": normal(4), "y": normal(3)},
    ),
    "a band": (
        """
        let D[i in 0..len(x), j in 0..len(x)] = 0.5
        let D[i in 1..len(x), j in max(1, i - 1)..min(len(x), i + 2)] =
            x[i] * D[i - 1, j] + x[j] * D[i, j - 1]
        """,
        {"x": normal(5)},
    ),
    "overlapping clauses and a filter": (
        """
        let u[t in 0..3, i] = start[i]
        let u[t in 1..3, i in 1..len(start) - 1] =
            u[t - 1, i] + rate * (u[t - 1, i - 1] - u[t - 1, i + 1]) ** 2 where start[i] > -0.5
        """,
        {"start": normal(6), "rate": 0.2},
    ),
    "wrapped and clamped neighbours": (
        """
        let u[0, i] = x[i]
        let u[t in 1..3, i in 0..len(x)] = u[t - 1, mod(i + 1, len(x))] * u[t - 1, max(i - 1, 0)]
            + u[t - 1, mod(i - shift, len(x))] + u[t - 1, div(i, 2)]
        """,
        {"x": normal(4), "shift": 6},
    ),
    "windows and strides": (
        """
        let a[i] = sum[k](w[k] * x[i + k])
        let b[i in 0..2] = sum[k](w[k] * x[3 * i + k]) + x[2 * i] ** 2 + max[k in 0..2](x[2 * i + k])
        let c[i in 0..2] = sum[k](w[k] * x[stride * i + k])
        """,
        {"x": normal(7), "w": normal(3), "stride": 2},
    ),
    "gathers": (
        "let y[i, d] = table[key[i], d] ** 2; let z[i] = table[i, key[i] % 2] * table[key[i], key[i] % 2]",
        {"table": normal(4, 2), "key": np.array([3, 0, 3, 1])},
    ),
    "offsets from data": (
        """
        let c[0] = 1.0
        let c[n in 1..6] = sum[k](if coin[k] <= n { w[k] * c[n - coin[k]] } else { 0.0 })
        """,
        {"coin": np.array([1, 3], np.int32), "w": normal(2)},
    ),
    "a tree": (
        "let d[0] = x[0]; let d[n in 1..len(x)] = tanh(d[parent[n]]) + x[n]",
        {"x": normal(5), "parent": np.array([0, 0, 1, 0, 2])},
    ),
    "ranges from data": (
        "let y[b] = sum[t in 1..n[b]](x[b, t] * x[b, t - 1]) + prod[t in 0..n[b]](x[b, t] + x[b, 0])",
        {"x": normal(3, 4), "n": np.array([4, 0, 2])},
    ),
    "all earlier steps": (
        "let h[0] = x[0]; let h[t in 1..len(x)] = x[t] + sum[k in 0..t](w[t - k] * tanh(h[k]))",
        {"x": normal(4), "w": normal(4)},
    ),
    "a triangle": (
        """
        let L[i in 0..3, j in 0..=i] = {
            let rest = A[i, j] - sum[k in 0..j](L[i, k] * L[j, k])
            if i == j { sqrt(rest) } else { rest / L[j, j] }
        }
        """,
        {"A": 3 * np.eye(3) + 0.3 * normal(3, 3)},
    ),
    "reductions of each kind": (
        """
        let a[i] = max[j](x[i, j]) * min[j](x[j, i]) + logsumexp[j](x[i, j] * x[j, j])
        let b = max[i, j](x[i, j] + i) + prod[i, j](x[i, j]) + logsumexp[i, j](x[i, j])
        let c[i, j] = exp(x[i, j] - max[k](x[i, k])) / sum[k](exp(x[i, k] - max[l](x[i, l])))
        let d = x[argmax[i](x[i, 0]), 1]
        """,
        {"x": normal(3, 3)},
    ),
    "a chain in log space": (
        """
        let a[0, s] = emit[0, s]
        let a[t in 1..len(emit), s] = emit[t, s] + logsumexp[r](a[t - 1, r] + step[r, s])
        let total = logsumexp[s](a[len(emit) - 1, s])
        """,
        {"emit": normal(3, 2), "step": normal(2, 2)},
    ),
    "stopping separately": (
        """
        let x[0, b] = a[b]
        let x[k in 1..12, b] = 0.5 * (x[k - 1, b] + a[b] / x[k - 1, b]) until abs(x[k, b] ** 2 - a[b]) < 0.1
        let root[b] = x[11, b]
        """,
        {"a": np.array([1.01, 2.0, 30.0])},
    ),
    "stopping long before the bound": (
        """
        let x[0, b] = a[b]
        let v[0, b in 0..len(a)] = 1.0
        let v[k in 1..1000000000000, b] = v[k - 1, b] * 0.9 + sin(x[k - 1, b])
        let x[k in 1..1000000000000, b] = x[k - 1, b] * 0.6 + 0.01 * v[k, b] until x[k, b] < 0.5
        let y[b] = x[999999999999, b] * v[2, b] + sum[k in 0..9](v[k, b]) + x[at[b], b]
        """,
        {"a": np.array([0.4, 2.0, 3.0]), "at": np.array([5, 1, 700])},
    ),
    "stopping in reverse, round another stop": (
        """
        let g[n] = a
        let g[k in rev(0..n)] = {
            let pull[j in 0..2] = sin(a * j + (n - k)) / 9.0
            let r[0] = g[k + 1] + sum[j](pull[j])
            let r[i in 1..n] = 0.5 * (r[i - 1] + g[k + 1] / r[i - 1]) until abs(r[i] - r[i - 1]) < 0.1
            r[n - 1]
        } until g[k] < 1.3
        let y = g[0] * g[n - 1]
        """,
        {"a": 9.0, "n": 10**12},
    ),
    "stopping within each step": (
        """
        let h[0, b in 0..2] = 0.0
        let h[t in 1..len(x), b in 0..2] = {
            let g[0] = h[t - 1, b]
            let g[k in 1..1000000] = 0.5 * tanh(g[k - 1] + x[t] + b) until abs(g[k] - g[k - 1]) < 0.05
            g[999999]
        }
        """,
        {"x": np.array([0.3, -1.0, 2.0])},
    ),
    "a recurrence in a step": (
        """
        let h[0] = 1.0
        let h[t in 1..len(x)] = {
            let g[0] = h[t - 1]
            let g[k in 1..=t] = sin(g[k - 1] * x[k]) + x[t]
            if x[t] > 0.0 { g[t] } else { g[0] * g[1] }
        }
        """,
        {"x": normal(5)},
    ),
    "tuples and literal arrays": (
        """
        let s[0] = (x[0], [1.0, x[1]])
        let s[t in 1..len(x)] = (s[t - 1].1[0] * x[t], [s[t - 1].0, s[t - 1].1[1] * s[t - 1].1[0]])
        """,
        {"x": normal(4)},
    ),
    "a lag that is a size": (
        "let h[t in 0..P] = x[t]; let h[t in P..len(x)] = h[t - P] * h[t - 1] + x[t]",
        {"x": normal(6), "P": 2},
    ),
    "a value shared by branches": (
        """
        let y[i] = {
            let v = exp(x[i]) * sum[k](x[k] * w[k])
            let u = if i > 1 && x[i] > 0.0 { v * v } else { sin(v) + x[i] }
            if u > 0.3 { u * v } else if i > 0 { u * x[i - 1] } else { w[i] }
        }
        """,
        {"x": normal(6), "w": normal(6)},
    ),
    "every smooth function": (
        """
        let a[i] = exp(x[i]) + expm1(x[i]) * log(x[i]) + log1p(x[i]) * log2(y[i]) + sqrt(x[i]) * rsqrt(y[i])
        let b[i] = sin(x[i]) * cos(y[i]) + tan(x[i] - 1.0) + atan2(x[i], y[i]) + tanh(x[i]) * erf(y[i])
        let c[i] = lgamma(x[i]) + lgamma(-y[i]) + sigmoid(x[i]) * softplus(y[i]) + logaddexp(x[i], y[i])
        let d[i] = x[i] ** y[i] + (5.0 * x[i]) % y[i] + mod(-x[i], y[i])
            + clamp(x[i], 0.8, y[i]) + floor(y[i])
        """,
        {"x": positive(3), "y": positive(3)},
    ),
    "nothing to sum": (
        "let y[i in 0..2] = a + sum[k](x[k] * a); let z[k] = x[k] * x[k]",
        {"x": normal(0), "a": 0.5},
    ),
    "a lag in sizes, at steps that data choose": (
        """
        pub fn f(x: [float; T], P: int) {
            let h[t in -P..T] = 1.0
            let h[t in 0..T] = tanh(h[t - P] + x[t]) where x[t] > 0
            h
        }
        """,
        {"x": np.array([0.3, 0.5, 0.4, -0.2, 0.1, 0.6, 0.7]), "P": 2},
    ),
}
