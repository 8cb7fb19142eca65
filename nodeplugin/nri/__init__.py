"""The container runtime, through its Node Resource Interface.

Released names here are public; modules that came later are internal.
"""
