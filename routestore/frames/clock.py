"""How often the simulation ticks, and the rate of frames that SimLingo's and carla_garage's loaders assume.

A route's own rate is in its rig.
"""

TICK_S = 0.05
TICKS_PER_SECOND = round(1 / TICK_S)
TICKS_PER_FRAME = 5
FRAME_S = TICKS_PER_FRAME * TICK_S
