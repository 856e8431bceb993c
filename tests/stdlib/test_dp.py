"""Alignment against parasail, and warping and hidden Markov models against a search of every path."""

import re
from itertools import product

import numpy as np
import parasail
import pytest
from scipy.special import log_softmax, logsumexp

from einc.stdlib import dp as compiled
from tests.stdlib.interpreting import normal
from tests.stdlib.numeric import assert_agree, library, refused

dp = library("dp")
ORACLES = {"global": parasail.nw, "local": parasail.sw}
SCORES = {"same": 3, "differ": -2, "open": 4, "extend": 1}


def symbols(text):
    return np.frombuffer(text.encode(), np.uint8)


def bases(*shape):
    return np.random.default_rng(shape).choice(symbols("ACGT"), shape)


def parasail_score(kind, a, b):
    a, b = (each.tobytes().decode() for each in (a, b))
    return ORACLES[kind](a, b, 4, 1, parasail.matrix_create("ACGT", 3, -2)).score


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [("kitten", "sitting", 3), ("intention", "execution", 5), ("", "abc", 3), ("ab", "", 2), ("", "", 0)],
)
def test_edit_distance_has_the_textbook_values(a, b, distance):
    assert compiled.edit_distance(symbols(a), symbols(b)) == distance


def test_edit_distance_takes_costs_and_a_batch():
    assert compiled.edit_distance(symbols("intention"), symbols("execution"), substitution=2) == 8
    a, b = [[1, 2], [7, 7]], [[1, 2, 3], [4, 5, 6]]
    assert dp.edit_distance(a, b, insertion=10, deletion=100, substitution=1000).tolist() == [10, 230]


@pytest.mark.parametrize("kind", ORACLES)
def test_scores_agree_with_parasail(kind):
    kernel = getattr(compiled, f"{kind}_score")
    for pairs in 1, 19:
        a, b = bases(pairs, 70), bases(pairs, 45)
        assert kernel(a, b, **SCORES).tolist() == [
            parasail_score(kind, *pair) for pair in zip(a, b, strict=True)
        ]
    assert kernel(a[:1, :0], b[:1, :3], **SCORES).tolist() == [-6 if kind == "global" else 0]
    # Narrow symbols do not make narrow scores.
    assert kernel(bases(1, 400), bases(1, 400), **SCORES | {"same": 100}).tolist() == [40_000]


@pytest.mark.parametrize("kind", ORACLES)
def test_scores_come_from_a_substitution_matrix(kind):
    a, b, blosum = "HEAGAWGHEE", "PAWHEAE", parasail.blosum62
    rows = [blosum.mapper[symbols(each)] for each in (a, b)]
    got = getattr(dp, f"{kind}_score")(*rows, open=5, extend=2, matrix=blosum.matrix)
    assert got == ORACLES[kind](a, b, 5, 2, blosum).score


@pytest.mark.parametrize("kind", ORACLES)
def test_a_traceback_is_an_alignment_that_earns_the_best_score(kind):
    for n, m in product([1, 2, 13, 60, 85], [1, 7, 41, 90]):
        a, b = bases(n), bases(m, 1)[:, 0]
        score, i, j = getattr(compiled, f"{kind}_alignment")(a, b, **SCORES)
        for positions, length in (i[i >= 0], n), (j[j >= 0], m):
            assert np.all(np.diff(positions) == 1)
            assert kind == "local" or positions.tolist() == list(range(length))
        columns = "".join(
            "b" if p < 0 else "a" if q < 0 else "=" if a[p] == b[q] else "x"
            for p, q in zip(i, j, strict=True)
        )
        gaps = sum(4 + len(gap) - 1 for gap in re.findall("a+|b+", columns))
        assert 3 * columns.count("=") - 2 * columns.count("x") - gaps == score == parasail_score(kind, a, b)


def test_empty_sequences_align():
    none, some = symbols(""), symbols("AC")
    assert_agree(compiled.global_alignment(none, some, **SCORES), (-5, [-1, -1], [0, 1]))
    assert_agree(compiled.global_alignment(none, none, **SCORES), (0, [], []))
    assert_agree(compiled.local_alignment(some, none, **SCORES), (0, [], []))


def test_a_score_keeps_rows_and_a_traceback_three_bytes_a_cell():
    a = bases(4000)
    assert sum(family.bytes for family in compiled.local_score.explain(a, a).families.values()) < 4000**2 / 10
    whole = [f for f in compiled.local_alignment.explain().families.values() if f.window == "full"]
    assert sorted(family.dtype for family in whole if len(family.shape) == 2) == ["bool", "bool", "u8"]


def path_costs(x, y, band):
    """The cost of each warping path."""
    i, j = len(x) - 1, len(y) - 1
    if min(i, j) < 0 or abs(i - j) > band:
        return [0.0] if i == j == -1 else []
    earlier = path_costs(x[:-1], y, band) + path_costs(x, y[:-1], band) + path_costs(x[:-1], y[:-1], band)
    return [cost + (x[i] - y[j]) ** 2 for cost in earlier]


@pytest.mark.parametrize(("n", "m"), [(5, 5), (6, 4), (2, 5), (1, 1), (0, 2), (0, 0)])
@pytest.mark.parametrize("band", [0, 1, 2, 9])
def test_warping_is_the_least_or_the_soft_least_of_all_paths(n, m, band):
    x, y = normal((9, n), (9, m))
    costs = np.array([[np.inf, *path_costs(*pair, band)] for pair in zip(x, y, strict=True)])
    assert_agree(compiled.dtw(x, y, band), costs.min(1))
    assert_agree(compiled.soft_dtw(x, y, 0.7, band), -0.7 * logsumexp(-costs / 0.7, 1))


def test_warping_needs_no_band_and_takes_any_cost():
    x, y = normal(5, 3)
    assert_agree(dp.dtw(x, y), min(path_costs(x, y, 9)))
    assert_agree(dp.soft_dtw(x, y), -logsumexp(-np.array(path_costs(x, y, 9))))


def test_work_and_memory_follow_the_band():
    x = np.arange(20_000.0)
    assert compiled.dtw(x, x + 2, 20) == 2 * (2**2 + 1**2)
    assert sum(family.bytes for family in compiled.dtw.explain(x, x, 20).families.values()) < 3 * x.nbytes
    around_cells = loops_around(compiled.dtw.source(x, x, 20), "x[")
    assert around_cells
    for ranges in around_cells:
        # One loop goes down the table. Any other that could cross it is cut to the band at both ends.
        long = [(start, end) for start, end in ranges if re.search(r"\b[NM]\b", end)]
        assert sum("band" not in start or "band" not in end for start, end in long) == 1


def loops_around(source, text):
    """For each line of generated source that holds `text`, the (start, end) of the loops that it is in."""
    found, open_loops = [], {}
    for indent, line in re.findall(r"# ( *)(.*)", source):
        open_loops = {depth: loop for depth, loop in open_loops.items() if depth < len(indent)}
        if loop := re.match(r"for \S+ in (.*)\.\.(.*):", line):
            open_loops[len(indent)] = loop.groups()
        elif text in line:
            found.append(list(open_loops.values()))
    return found


def hmm(batch, steps, states):
    start, transition, emission = normal(states, (states, states), (batch, steps, states))
    transition[0, 1] = -np.inf
    return log_softmax(start), log_softmax(transition, 1), emission


def every_path(start, transition, emission):
    """All paths, [paths, T], and the log-probability of each with the observations, [batch, paths]."""
    _, steps, states = emission.shape
    paths = np.array(list(product(range(states), repeat=steps)))
    chain = start[paths[:, 0]] + transition[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, chain + emission[:, np.arange(steps), paths].sum(2)


@pytest.mark.parametrize("steps", [1, 5])
def test_hidden_markov_models_agree_with_every_path_counted(steps):
    given = hmm(19, steps, 3)
    paths, joint = every_path(*given)
    loglike = logsumexp(joint, 1)
    posterior = np.einsum("bp,pts->bts", np.exp(joint - loglike[:, None]), np.eye(3)[paths])
    assert_agree(compiled.forward_backward(*given), (loglike, posterior))
    assert_agree(compiled.viterbi(*given), (joint.max(1), paths[joint.argmax(1)]))
    total, filtered, _ = dp.hmm_forward(*given)
    assert_agree((total, np.exp(filtered[:, -1])), (loglike, posterior[:, -1]))


def test_viterbi_finds_the_fever():
    emission = np.array([[0.5, 0.1], [0.4, 0.3], [0.1, 0.6]])
    logprob, path = dp.viterbi(np.log([0.6, 0.4]), np.log([[0.7, 0.3], [0.4, 0.6]]), np.log(emission))
    assert_agree((np.exp(logprob), path), (0.01512, [0, 0, 1]))


def test_the_forward_algorithm_goes_on_in_chunks():
    start, transition, emission = hmm(2, 5, 3)
    whole, total = logsumexp(every_path(start, transition, emission)[1], 1), 0
    for chunk in np.split(emission, [2, 2], axis=1):
        loglike, _, start = dp.hmm_forward(start, transition, chunk)
        total += loglike
    assert_agree(total, whole)


def test_no_observations_are_certain():
    given = hmm(2, 0, 3)
    assert_agree(compiled.forward_backward(*given), ([0, 0], np.zeros((2, 0, 3))))
    assert_agree(compiled.viterbi(*given), ([0, 0], np.zeros((2, 0))))


@pytest.mark.parametrize(
    ("kernel", "dtype", "tolerance"),
    [("hmm_forward", np.float32, 1e-7), ("forward_backward", float, 1e-11), ("viterbi", float, 1e-11)],
)
def test_a_long_sequence_does_not_underflow(kernel, dtype, tolerance):
    stay = np.array([[0, -np.inf], [-np.inf, 0]], dtype)
    emission = np.full((2, 100_000, 2), np.log(0.5), dtype)
    emission[1, 500] = -np.inf
    loglike, *others = getattr(compiled, kernel)(stay[0], stay, emission)
    assert loglike.dtype == dtype
    assert_agree(loglike, [-69314.718056, -np.inf], tolerance)
    assert not any(np.isnan(each).any() for each in others)


def test_meaningless_parameters_are_refused():
    refused("must not be negative", dp.global_score, [1], [1], open=-10)
    refused("must not be negative", dp.dtw, [1.0], [1.0], band=-1)
    refused("must be positive", dp.soft_dtw, [1.0], [1.0], gamma=0)
