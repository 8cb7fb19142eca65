"""The admission webhook: pure rules, and the HTTPS server that feeds them.

Released names here are public; modules that came later are internal.
"""
