"""The synthetic, risk-enriched subset."""
