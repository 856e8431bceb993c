"""Integrators for ordinary and stochastic differential equations. The source is `ode.ein`."""

from einc.stdlib import expose

globals().update(expose("ode"))
