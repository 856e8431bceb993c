"""A plan to loops over buffers."""
