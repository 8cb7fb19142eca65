"""Reads the node for the checks, which are pure. Internal, but for the names that moved here."""
