"""Elementary functions, and Newton's method. The source is `math.ein`."""

from einc.stdlib import expose

globals().update(expose("math"))
