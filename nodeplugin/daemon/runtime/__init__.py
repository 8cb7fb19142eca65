"""NRI calls in, replies out."""
