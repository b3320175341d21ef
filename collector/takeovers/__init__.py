"""Recoveries: a student or a steering disturbance gets the car into trouble, and the expert drives it out."""
