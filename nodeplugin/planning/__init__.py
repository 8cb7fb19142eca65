"""What `plan` proposes. Pure: no I/O."""
