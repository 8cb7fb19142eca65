"""Generated from protos/ by hack/generate-stubs.

Internal.
"""
