"""`routewarden.open`: a dataset's frames for training code."""
