"""Reads the node for `doctor`, and changes nothing on it."""
