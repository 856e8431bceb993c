"""Time series: running totals, smoothers, ARMA, GARCH and Kalman filters. The source is `series.ein`."""

from einc.stdlib import expose

globals().update(expose("series"))
