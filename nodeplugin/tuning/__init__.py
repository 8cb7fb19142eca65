"""Sets and restores the knobs of exclusive CPUs: interrupts, wake latency and governor.

The daemon and `untune` both use it. A "quiet" CPU is one whose container asked to avoid interrupts.
"""
