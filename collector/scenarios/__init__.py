"""The hazards that are staged along a route."""
