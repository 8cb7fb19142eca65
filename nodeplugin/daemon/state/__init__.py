"""What the daemon knows. Each part has one owner, and changes only by its methods."""
