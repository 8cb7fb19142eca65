"""The one road from a claim to a grant, on plain values."""
