"""`doctor` checks that a node is set up right.

`gather/` reads the facts from the node. The checks beside it are pure: facts in, findings out.
"""
