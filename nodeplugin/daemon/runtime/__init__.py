"""NRI calls in, replies out. Internal."""
