"""The keeper: an NRI plugin that stands in while the daemon is down.

It holds running containers' pools, gives borrowed CPUs back, and makes new containers that asked
for a pool wait.
It is a process on every node, so it imports neither asyncio nor protobuf.
"""
