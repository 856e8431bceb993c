"""Digital filters. The source is `signal.ein`."""

from einc.stdlib import expose

globals().update(expose("signal"))
