"""Interrupts, wake latency and governor of exclusive CPUs, for the daemon and for `untune`."""
