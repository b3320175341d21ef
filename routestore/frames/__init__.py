"""What a frame is. The writer and every reader take the format from here.

`decoding` and `reader` load NumPy. The other modules are light, so the daemon may import them.
"""
