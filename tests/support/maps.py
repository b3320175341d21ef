"""Copies of the built-in town under other names."""

import re
from pathlib import Path

import simulator

TOWN90 = (Path(simulator.__file__).parent / "Town90.xodr").read_text()
FAR = complex(4500, -3100)  # in CARLA's frame


def write_far_town(folder, name="Town12"):
    """A large map as the stand-in knows one, by its name, that lies well beyond where the origin moves."""

    def moved(match):
        return f'{match[1]}x="{float(match[2]) + FAR.real}" y="{float(match[3]) - FAR.imag}"'

    folder.mkdir(exist_ok=True)
    (folder / f"{name}.xodr").write_text(re.sub(r'(<geometry [^>]*?)x="([^"]+)" y="([^"]+)"', moved, TOWN90))
    return folder
