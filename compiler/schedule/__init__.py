"""Equations to a plan: order, fusion, lanes, threads and storage."""
