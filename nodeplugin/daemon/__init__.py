"""The daemon. One asyncio loop owns all of its state.

Internal, but for `main.serve` and `settings.Settings`.
"""
