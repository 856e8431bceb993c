"""einc: a compiler for recurrence equations."""
