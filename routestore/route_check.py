"""What is asked of the process that checks routes on their maps, and what it answers."""

from msgspec import Struct

from routestore.routes import Route

NO_ROOM = "no room"  # the fault of a generated route whose scenario type fits nowhere on its map


class Question(Struct):
    expert: str  # a user's expert to load, if any
    routes: dict[str, dict[str, Route]]  # by the path of their OpenDRIVE file, then by any key
    types: str = ""  # the setting `hazards.types`


class Answer(Struct):
    """Each text is a whole message, with the place and the remedy."""

    bad_expert: str = ""
    bad_maps: dict[str, str] = {}  # by path; their routes are not looked at
    unplannable: dict[str, str] = {}  # by the route's key
    detours: dict[str, str] = {}  # the same
