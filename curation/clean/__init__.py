"""Turns ROS bags into an aligned, checked, private corpus."""
