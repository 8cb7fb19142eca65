"""What `plan` proposes. Pure: no I/O.

Released names here are public; modules that came later are internal.
"""
