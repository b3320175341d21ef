"""What a frame is. The writer and every reader take the format from here."""
