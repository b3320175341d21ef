"""The background traffic, and the timing of the traffic lights."""
