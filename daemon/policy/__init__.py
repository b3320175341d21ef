"""The watchdog's rules: what counts as a fault, whose it is, and what is driven next."""
