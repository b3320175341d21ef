from routestore import route_xml
from routestore.errors import InputError


def read_routes(path):
    """All routes of one file. Raises InputError, with a line for each fault."""
    routes, faults = route_xml.read_each(path)
    if faults:
        raise InputError("\n".join(faults))
    return routes
