"""Everything that reads or changes the node: sysfs, cgroups, threads, devices and files."""
