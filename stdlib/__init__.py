"""The standard library, written in einc."""
