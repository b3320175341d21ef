"""Collected routes and cleaned bags, behind one interface."""
