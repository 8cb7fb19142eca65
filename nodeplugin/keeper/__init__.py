"""The keeper: an NRI plugin that holds running containers' pools while the daemon is down.

It is a process on every node, so it imports neither asyncio nor protobuf.
"""
