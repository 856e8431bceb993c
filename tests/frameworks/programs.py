"""Small kernels, and the same functions in plain Python, which any framework can differentiate itself."""

import einc

m = einc.compile("""
pub fn leaky(x: [float; T], keep: float = 0.5) {
    let h[-1] = 0.0
    let h[t in 0..T] = tanh(keep * h[t - 1] + x[t])
    h
}

pub fn energy(x: [float; T], keep: float = 0.5) {
    let h = leaky(x, keep)
    sum[t](h[t] ** 2)
}

pub fn parts(x: [float; N], at: [i32; M], copies: int) {
    let y[i, j in 0..copies] = x[at[i]] * x[at[i]]
    (y, argmax[i](x[i]), sum[i](x[i]))
}

pub fn counted(x: [float; N], counts: [int; 1]) {
    let n = counts[0]
    let y[i in 0..n] = x[0] * i
    y
}

pub fn pair(p, n: int, scale = 2.0) { scale * n * sum[i](p.0[i] * p.1[i]) }

pub fn applied(f, x: [float; N]) { f(x) * 2.0 }

pub fn root(a: [float; B]) {
    let x[0, b] = a[b]
    let x[k in 1..1000000000000, b] = 0.5 * (x[k - 1, b] + a[b] / x[k - 1, b])
        until abs(x[k, b] ** 2 - a[b]) < 1e-6 * a[b]
    x[999999999999]
}

pub fn square(n: int) { n * n }
""")


def leaky(library, x, keep=0.5):
    """`library` is NumPy, PyTorch or JAX's NumPy."""
    states = [0.0]
    for value in x:
        states.append(library.tanh(keep * states[-1] + value))
    return library.stack(states[1:])


def energy(library, x, keep=0.5):
    return (leaky(library, x, keep) ** 2).sum()
