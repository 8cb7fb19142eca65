"""Reads the node for the checks, which are pure."""
