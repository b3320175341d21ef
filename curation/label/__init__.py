"""SOTIF-oriented hazard labels: making, reviewing and measuring them."""
