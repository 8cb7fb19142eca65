"""`verify` checks the kernel's state against what each container was promised.

`gather/` watches the threads, for `top` too. The rules beside it are pure: they take observations
and give findings.
"""
