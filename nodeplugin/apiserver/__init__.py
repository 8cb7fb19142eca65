"""The API server: a small client, and the objects that we read and write."""
