"""What the daemon knows. Each part has one owner, and changes only through that owner's methods."""
