"""After collection: value selection, bag cleaning and hazard labels."""
