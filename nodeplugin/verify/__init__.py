"""`verify` holds the kernel against what each container was promised.

`gather/` watches the threads, for `top` too. The rules beside it are pure: observations in,
findings out.
"""
