"""The front ends, which are the ways for a pod to ask for a pool: tickets and DRA claims."""
