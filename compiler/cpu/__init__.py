"""Loops to machine code for a processor."""
