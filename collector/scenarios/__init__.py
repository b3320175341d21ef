"""The hazards that are staged along a route.

Each kind of hazard is one class in `kinds.py`, and `xml_types.py` says which scenario types of route XML it stands for.
"""
