"""Decides which pool a container gets. This package has no I/O, no clock and no logging."""
