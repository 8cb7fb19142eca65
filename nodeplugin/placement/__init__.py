"""Which pool a container gets. Pure: no I/O, no clock and no logging."""
