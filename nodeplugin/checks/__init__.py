"""The rules of `doctor` and `verify`. Pure: facts in, findings out.

Released names here are public; modules that came later are internal.
"""
