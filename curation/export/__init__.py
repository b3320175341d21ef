"""Writes collected routes in other formats. Each format has one module, which reads through `RouteReader`."""
