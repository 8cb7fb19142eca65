"""Finds out how this node's kubelet and runtime are set up.

The daemon, `plan`, `setup` and `doctor` all ask here. Nothing here changes the node.
"""
