"""Passes from equations to equations with the same values."""
