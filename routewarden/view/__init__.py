"""`view`: a video of a route, with its labels drawn in."""
