"""Programs that several of these tests look at."""

MODELS = """
/// The likeliest path.
pub fn viterbi(start: [float; S], step: [float; S, S], emit: [float; B, T, S]) {
    let best[b, 0, s] = start[s] + emit[b, 0, s]
    let best[b, t in 1..T, s] = emit[b, t, s] + max[r](best[b, t - 1, r] + step[r, s])
    let path[b, T - 1] = argmax[s](best[b, T - 1, s])
    let path[b, t in rev(0..T - 1)] = argmax[s](best[b, t, s] + step[s, path[b, t + 1]])
    path
}

pub fn echo(x: [float; T, B], P: int) {
    let h[t in -P - 1..0, b in 0..B] = 0.0
    let h[t in 0..T, b] = cell(h[t - 1, b], h[t - P - 1, b], x[t, b])
    (h[T - 1], twice(twice(x[0])))
}

fn cell(near, far, x) { tanh(near + far + x) }

fn twice(v) { let w[i] = 2 * exp(v[i]) * v[0]; w }

pub fn fibonacci(x: [float; T]) {
    let f[t in 0..2] = 1.0
    let f[t in 2..T] = f[t - 1] + f[t - 2] + x[t]
    f[T - 5]
}

pub fn table(x: [float; N], y: [float; M]) {
    let D[i in -1..N, j in -1..M] = 0.0
    let D[i in 0..N, j in 0..M] = x[i] * y[j] + max(D[i - 1, j], D[i, j - 1])
    D
}

use std::ml::{linear, scan, softmax}

pub fn layer(x: [float; T, I], W: [float; H, I], R: [float; H, H]) {
    let h0[j in 0..H] = 0.0
    softmax(scan(|h, v| gate(h, v, W, R), h0, x).1)
}

fn gate(h, v, W, R) {
    let z[j] = linear(v, W)[j] + sum[k](R[j, k] * h[k])
    let out[j] = tanh(z[j])
    out
}
"""

# Everything in it is legal, and means something to DOT, XML, Mermaid or a terminal.
HOSTILE_COMMENT = r'</font> <b>&amp; "}; n0 -> n1 [ \N \G \\ <script>alert(1)</script> %%{init}%% \"' + "\x01"
HOSTILE_FILE = "<i>'&\"[red] \\N é.ein"
HOSTILE = f"""/// {HOSTILE_COMMENT}
pub fn digraph(node: [float; T], end: float) {{
    let subgraph[-1] = 0.0 // {HOSTILE_COMMENT}
    let subgraph[edge in 0..T] = end * subgraph[edge - 1] + node[edge]
    let __α__[edge] = subgraph[edge] * subgraph[T - 1]
    flip(if "</font>\\"`#1;" != "" {{ __α__ * __α__ }} else {{ node }})
}}
fn flip(x) {{ let click[i in 0..len(x)] = x[len(x) - 1 - i] + x[i]; click }}
"""
