"""The node in the Kubernetes API: its policy, its status, its orders and its Events."""
