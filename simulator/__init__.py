"""A CPU stand-in for the CARLA server, on CARLA's wire protocol."""
