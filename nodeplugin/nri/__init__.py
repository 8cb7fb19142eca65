"""The container runtime, through its Node Resource Interface."""
