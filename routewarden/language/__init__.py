"""`routewarden language`: SimLingo's commentary and questions, made by its own generators. Start at `labelling.py`."""
