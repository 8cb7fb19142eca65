"""The DRA driver: it publishes each pool's seats, and prepares the claims that take them."""
