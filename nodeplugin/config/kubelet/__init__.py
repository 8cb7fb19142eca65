"""The kubelet's settings, read from its files and flags by its own rules."""
