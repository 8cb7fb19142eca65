"""Talks to the container runtime through its Node Resource Interface (NRI)."""
