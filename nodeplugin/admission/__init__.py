"""The admission webhook: pure rules, and the HTTPS server that feeds them."""
