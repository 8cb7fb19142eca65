"""Everything that reads or changes the node: sysfs, cgroups, threads, devices and files.

Released names here are public; modules that came later are internal.
"""
