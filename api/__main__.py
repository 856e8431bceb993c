"""`python -m einc`."""

from einc.cli import main

main()
