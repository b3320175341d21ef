"""Keeps processes alive and hands them routes. Never imports carla."""
