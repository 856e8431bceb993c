"""Kernels on Dask arrays."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import einc
from einc.streams.splitting import cuts
from einc.streams.wholes import Whole
from tests.streams.programs import ema_by_hand, module, normal


def test_results_are_lazy_and_keep_the_chunks():
    x, seen = normal(20, 6), []

    def noted(block):
        seen.append(block.shape)
        return block

    lazy = da.from_array(x, ((1, 0, 12, 7), (4, 2))).map_blocks(noted, meta=x[:0, :0])
    h = module().ema(lazy, 0.3)
    assert (h.chunks, h.dtype, seen) == (((1, 12, 7), (4, 2)), np.float64, [])
    np.testing.assert_allclose(h[:5, 4:].compute(), ema_by_hand(x, 0.3)[:5, 4:])
    # Neither the other series nor the later steps were needed.
    assert sorted(seen) == [(1, 2), (12, 2)]
    np.testing.assert_allclose(h.compute(), ema_by_hand(x, 0.3))


def test_a_plan_reads_no_chunk():
    def unreadable(block):
        raise AssertionError

    lazy = da.zeros((10**6, 10**5), chunks=10**5).map_blocks(unreadable, meta=np.zeros((0, 0)))
    assert module().ema.explain(lazy, 0.3).results["result"].bytes == 8 * 10**11


def test_values_over_all_steps_come_from_the_last_chunk():
    x = normal(12)
    results = dask.compute(*module().echo(da.from_array(x, 5), 3))
    for got, expected in zip(results, module().echo(x, 3), strict=True):
        np.testing.assert_allclose(got, expected, strict=True)


def test_a_backward_recurrence_is_put_in_one_chunk():
    r = normal(8, 4)
    g = module().returns(da.from_array(r, (3, 2)))
    assert g.chunks == ((8,), (2, 2))
    np.testing.assert_allclose(g.compute(), np.triu(0.9 ** (np.arange(8) - np.arange(8)[:, None])) @ r)


def test_errors_that_sizes_show_come_at_once_and_others_from_compute():
    with pytest.raises(einc.ShapeError):
        module().rnn(da.ones((4, 2, 3), chunks=2), np.ones((4, 4)), np.ones(4))
    with pytest.raises(einc.EincError, match="unknown shape"):
        module().echo((x := da.ones(4, chunks=2))[x > 0], 3)
    lazy, _, _ = module().echo(da.full(12, 200.0, chunks=5), 3)
    with pytest.raises(einc.AssertError, match="too loud"):
        lazy.compute()


@pytest.mark.parametrize(
    ("body", "roles"),
    [
        ("y[t, b] = 2 * x[t, b]; y", {0: "apart", 1: "apart"}),
        ("y[t, b] = x[t, b] / sum[k](x[t, k]); y", {0: "apart"}),
        ("y[t, b] = x[t, b] + uniform(1, t); y", {0: "numbered", 1: "apart"}),
        ("y[t in 0..T - 1, b] = x[t + 1, b] - x[t, b]; y", {0: "in order", 1: "apart"}),
        ("y[t, b] = x[t, b] / T; y", {1: "apart"}),
        ("y[b] = max[t](x[t, b]); (y, sum[b](y[b]))", {0: "in order"}),
        ("y[b, c] = sum[t](x[t, b] * x[t, c]); y", {0: "in order"}),
        ("let n = sum[t](x[t, 0] > 0); y[i in 0..n] = i; y", {}),
    ],
)
def test_each_axis_gets_its_role(body, roles):
    kernel = einc.compile(f"pub fn f(x: [float; T, B]) {{ {body} }}").f
    x = da.ones((9, 4), chunks=(3, 2))
    found = cuts(Whole(kernel.bind([x], {})), {0: x.chunks})
    names = {
        cut.axes[0]: "in order" if cut.carries else "numbered" if cut.request else "apart" for cut in found
    }
    assert names == roles


def die_once(block, mark, block_id=None):
    """Ends the worker that first comes to the middle of the sequence."""
    if block_id == (4, 0) and not mark.exists():
        mark.touch()
        os._exit(1)
    return block


def test_two_workers_give_the_answer_though_one_is_lost_half_way(tmp_path):
    x, mark = normal(40, 6), tmp_path / "lost"
    h = module().ema(da.from_array(x, (5, 3)), 0.3)
    h[0, 0].compute()  # The workers then find the code in the cache.
    # Its states and results so far go with the worker.
    h = h.map_blocks(die_once, mark, meta=x[:0, :0])
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        np.testing.assert_allclose(client.compute(h).result(timeout=120), ema_by_hand(x, 0.3))
    assert mark.exists()
