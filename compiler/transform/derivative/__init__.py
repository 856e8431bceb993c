"""Derivatives of analysed equations, as more equations."""
