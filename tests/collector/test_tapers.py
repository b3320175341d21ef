"""A course keeps out of a lane for as long as that is too narrow for a car, because it is opening or closing."""

import carla
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.navigation.planner import Planner
from collector.navigation.roads import CAR_WIDTH_M
from routestore.routes import Route

LANE_M, PLAIN_M = 3.5, 100.0


def road(number, x, length_m, lanes, offset=(0, 0)):
    """`lanes` maps an id to a width, its slope, and the ids of the lanes before and after it."""
    ends = [("predecessor", number - 1, "end"), ("successor", number + 1, "start")]
    links = "".join(
        f'<{name} elementType="road" elementId="{other}" contactPoint="{contact}"/>'
        for name, other, contact in ends
        if 1 <= other <= 3
    )
    right = ""
    for lane_id, (width_m, slope, *joins) in sorted(lanes.items(), reverse=True):
        joined = "".join(f'<{end[0]} id="{other}"/>' for end, other in zip(ends, joins, strict=True) if other)
        right += (
            f'<lane id="{lane_id}" type="driving"><link>{joined}</link>'
            f'<width sOffset="0" a="{width_m}" b="{slope}" c="0" d="0"/>'
            '<roadMark sOffset="0" type="broken" width="0.12" laneChange="both"/></lane>'
        )
    return (
        f'<road id="{number}" length="{length_m}" junction="-1"><link>{links}</link><planView>'
        f'<geometry s="0" x="{x}" y="0" hdg="0" length="{length_m}"><line/></geometry></planView><lanes>'
        f'<laneOffset s="0" a="{offset[0]}" b="{offset[1]}" c="0" d="0"/><laneSection s="0">'
        f'<center><lane id="0" type="none"/></center><right>{right}</right></laneSection></lanes></road>'
    )


def tapered(taper_m, *, opens, is_left):
    """One lane runs along y = 1.75 all the way. Another opens or closes beside it from x = 0, and is linked to it."""
    through, extra = (-2, -1) if is_left else (-1, -2)
    slope = LANE_M / taper_m
    two_lanes_offset = (LANE_M * is_left, 0)
    if opens:
        first = road(1, -PLAIN_M, PLAIN_M, {-1: (LANE_M, 0, None, extra)})
        lanes, width = {through: (LANE_M, 0, None, through), extra: (0, slope, -1, extra)}, (0, slope)
        last = {each: (LANE_M, 0, each, None) for each in (-1, -2)}
        last = road(3, taper_m, PLAIN_M, last, two_lanes_offset)
    else:
        first = road(1, -PLAIN_M, PLAIN_M, {each: (LANE_M, 0, None, each) for each in (-1, -2)}, two_lanes_offset)
        lanes, width = {through: (LANE_M, 0, through, -1), extra: (LANE_M, -slope, extra, -1)}, (LANE_M, -slope)
        last = road(3, taper_m, PLAIN_M, {-1: (LANE_M, 0, through, None)})
    middle = road(2, 0, taper_m, lanes, width if is_left else (0, 0))
    header = "<header><geoReference>+lat_0=0 +lon_0=0</geoReference></header>"
    return carla.Map("Taper", f"<OpenDRIVE>{header}{first}{middle}{last}</OpenDRIVE>")


@pytest.mark.parametrize("opens", [True, False], ids=["opens", "closes"])
@given(taper_m=st.integers(15, 70), is_left=st.booleans())
def test_a_course_keeps_to_the_full_lane_beside_one_that_is_opening_or_closing(taper_m, opens, is_left):
    full_y = LANE_M / 2
    extra_y = full_y + (-LANE_M if is_left else LANE_M)
    first_y, last_y = (full_y, extra_y) if opens else (extra_y, full_y)
    route = Route("Taper", (), ((-60, first_y, 0), (taper_m + 60, last_y, 0)))
    course = Planner(tapered(taper_m, opens=opens, is_left=is_left)).plan(route)
    points = course.points[: course.end + 1]
    share = points.real / taper_m if opens else 1 - points.real / taper_m
    too_narrow = (share >= 0) & (share * LANE_M < CAR_WIDTH_M)
    assert np.abs(points.imag[too_narrow] - full_y).max() < (LANE_M - CAR_WIDTH_M) / 2
    assert np.allclose(points.imag[[0, -1]], (first_y, last_y), atol=0.05)
    assert np.abs(np.angle(course.headings, deg=True)).max() < 20
