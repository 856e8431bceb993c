"""SciPy's filters, with f32 coefficients so that they do not work in f64."""

from functools import partial

import numpy as np
from scipy.signal import lfilter, sosfilt  # type: ignore[import-untyped]

from benchmarks.peers import Entry

ENTRIES: dict[str, Entry] = {
    "long_filter": lambda x, pole: partial(lfilter, np.ones(1, x.dtype), np.array([1, -pole], x.dtype), x),
    "biquads": lambda sos, x: partial(sosfilt, sos, x),
}
