"""Exclusive CPUs plus a shared pool for Kubernetes containers."""
