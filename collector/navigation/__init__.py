"""Roads, and the path of a route on them, with its signals and speed limits."""
