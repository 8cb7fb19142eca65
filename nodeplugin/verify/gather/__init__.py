"""Reads the kernel for `verify` and `top`, and changes nothing in it."""
