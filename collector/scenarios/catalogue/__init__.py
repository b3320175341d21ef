"""The built-in scenario types. Every type that a module here declares is in the registry.

The figures are those of the CARLA leaderboard 2.0, Bench2Drive and LEAD. These modules import no part at run time, so
that plans can be checked without `carla`.
"""
