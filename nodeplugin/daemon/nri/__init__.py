"""What the daemon answers to each of the runtime's NRI calls."""
