"""The daemon. One asyncio loop owns all of its state."""
