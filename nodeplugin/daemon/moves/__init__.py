"""Moves running containers from one pool to another."""
