"""Races einc against its peers: `python -m benchmarks --help`."""
