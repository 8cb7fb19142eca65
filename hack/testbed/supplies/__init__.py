"""What a cluster is made of: fetched or built on first use, then cached."""
