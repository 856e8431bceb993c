"""Dense linear algebra. The source is `linalg.ein`."""

from einc.stdlib import expose

globals().update(expose("linalg"))
