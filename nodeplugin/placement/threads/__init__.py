"""The rules for where each thread of a mixed container runs. The sweep applies them."""
