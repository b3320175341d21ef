"""Decisions about routes: whose fault a crash is, what is driven next, and when to pause or recycle."""
