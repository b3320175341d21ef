"""The server's side of a drive: connection, town, ticks, weather, scenery and the actors nearby."""
