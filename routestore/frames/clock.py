"""How often the simulation ticks, and how often a tick is saved as a frame."""

TICK_S = 0.05
TICKS_PER_SECOND = round(1 / TICK_S)
TICKS_PER_FRAME = 5
FRAME_S = TICKS_PER_FRAME * TICK_S
