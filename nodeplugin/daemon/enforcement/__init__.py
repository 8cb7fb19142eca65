"""Makes the kernel agree with the grants."""
