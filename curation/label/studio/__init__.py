"""Review in Label Studio, through its HTTP API."""
