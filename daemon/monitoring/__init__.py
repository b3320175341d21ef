"""What a run tells the outside: events, status, metrics and alerts."""
