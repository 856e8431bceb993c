"""Dynamic programmes: alignment, time warping and hidden Markov models. The source is `dp.ein`."""

from einc.stdlib import expose

globals().update(expose("dp"))
