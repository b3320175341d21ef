"""Valid OpenDRIVE maps that are unlike CARLA's towns: one chain of roads, as other tools write them."""

import cmath
import math
from dataclasses import dataclass

from hypothesis import strategies as st

STREET = (("driving", 3.5), ("sidewalk", 2.0))
MARK = '<roadMark sOffset="0" type="{}" color="white" width="0.12" laneChange="{}"/>'


@dataclass(frozen=True)
class OddMap:
    pieces: tuple[tuple[float, float], ...] = ((50, 0), (300, 0), (50, 0))
    """The length and the curvature of each road."""
    right: tuple[tuple[str, float], ...] = STREET
    left: tuple[tuple[str, float], ...] = STREET
    """The type and the width of each lane, from the middle outwards."""
    rule: str = "RHT"
    marked: bool = True
    linked: bool = True
    ring: bool = False
    sections: int = 1
    start: complex = 0j
    heading: float = 0.0
    z: float | None = 0.0
    slope: float = 0.0

    @property
    def opendrive(self):
        roads, at, heading, along = [], self.start, self.heading, 0.0
        for number, (length, curvature) in enumerate(self.pieces):
            roads.append(self._road(number, at, heading, along))
            turn = curvature * length
            chord = 2 * math.sin(turn / 2) / curvature if curvature else length
            at, heading, along = at + cmath.rect(chord, heading + turn / 2), heading + turn, along + length
        header = '<header revMajor="1" revMinor="6"><geoReference>+lat_0=0 +lon_0=0</geoReference></header>'
        return f"<OpenDRIVE>{header}{''.join(roads)}</OpenDRIVE>"

    def _road(self, number, at, heading, along):
        (length, curvature), count = self.pieces[number], len(self.pieces)
        ends = {"predecessor": (number - 1, "end"), "successor": (number + 1, "start")}
        ends = {name: end for name, end in ends.items() if self.linked and (self.ring or 0 <= end[0] < count)}
        links = "".join(
            f'<{name} elementType="road" elementId="{other % count + 1}" contactPoint="{contact}"/>'
            for name, (other, contact) in ends.items()
        )
        profile = ""
        if self.z is not None:
            elevation = f'<elevation s="0" a="{self.z + self.slope * along}" b="{self.slope}" c="0" d="0"/>'
            profile = f"<elevationProfile>{elevation}</elevationProfile>"
        sections = ""
        for index in range(self.sections):
            joins = {*ends, *["predecessor"] * (index > 0), *["successor"] * (index < self.sections - 1)}
            centre = f'<lane id="0" type="none">{MARK.format("broken", "both") * self.marked}</lane>'
            sections += f'<laneSection s="{length * index / self.sections}">{self._side("left", 1, joins)}'
            sections += f"<center>{centre}</center>{self._side('right', -1, joins)}</laneSection>"
        shape = f'<arc curvature="{curvature}"/>' if curvature else "<line/>"
        return (
            f'<road id="{number + 1}" length="{length}" junction="-1" rule="{self.rule}"><link>{links}</link>'
            f'<planView><geometry s="0" x="{at.real}" y="{at.imag}" hdg="{heading}" length="{length}">{shape}'
            f"</geometry></planView>{profile}<lanes>{sections}</lanes></road>"
        )

    def _side(self, name, sign, joins):
        lanes = ""
        for number, (kind, width) in enumerate(getattr(self, name), 1):
            links = "".join(f'<{join} id="{sign * number}"/>' for join in sorted(joins))
            lanes += f'<lane id="{sign * number}" type="{kind}"><link>{links}</link>'
            lanes += f'<width sOffset="0" a="{width}" b="0" c="0" d="0"/>{MARK.format("broken", "both") * self.marked}'
            lanes += "</lane>"
        return f"<{name}>{lanes}</{name}>" if lanes else ""


def _side():
    driving = st.tuples(st.just("driving"), st.sampled_from([3.5, 3.0, 2.6, 6.0, 1.5]))
    other = st.tuples(
        st.sampled_from(["sidewalk", "shoulder", "border", "none", "restricted"]), st.sampled_from([2, 0.3, 0])
    )
    return st.builds(lambda a, b: (*a, *b), st.lists(driving, max_size=2), st.lists(other, max_size=2))


@st.composite
def odd_maps(draw):
    """No road comes back on an earlier one: the chain bends to the left and to the right in turn."""
    lengths = draw(st.lists(st.sampled_from([150, 90, 40, 6, 0.5]), min_size=1, max_size=5))
    bends = [draw(st.sampled_from([0, 1 / 200, 1 / 40, 1 / 20])) for _ in lengths]
    pieces, heading = [], 0.0
    for length, bend in zip(lengths, bends, strict=True):
        curvature = math.copysign(min(bend, 0.8 / length), -heading)
        heading += curvature * length
        pieces.append((length, curvature))
    return OddMap(
        pieces=tuple(pieces),
        right=draw(_side()),
        left=draw(_side().filter(bool)),
        rule=draw(st.sampled_from(["RHT", "LHT"])),
        marked=draw(st.booleans()),
        linked=draw(st.sampled_from([True, True, False])),
        sections=draw(st.sampled_from([1, 2, 12])),
        start=draw(st.sampled_from([0j, -128 + 128j, 7000 - 9000j])),
        heading=draw(st.sampled_from([0, 2.0, math.pi])),
        z=draw(st.sampled_from([0, None, -20, 370])),
        slope=draw(st.sampled_from([0, 0.06, -0.03])),
    )
