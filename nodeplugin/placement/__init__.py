"""Which pool a container gets. Pure: no I/O, no clock and no logging.

Released names here are public; modules that came later are internal.
"""
