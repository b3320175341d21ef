import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.standin import standin

from routestore import evidence
from scoring import results

SCRIPT = Path(__file__).parents[1] / "support" / "scripted_drives.py"


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    out = tmp_path_factory.mktemp("drives")
    with standin() as port:
        subprocess.run([sys.executable, SCRIPT, str(port), out], check=True, timeout=300)
    return out


def scored(folder):
    return results.score(evidence.read(folder), "2.0", folder.name)


@pytest.mark.parametrize(
    ("name", "kinds", "penalty", "ended"),
    [
        ("clean", [], 1, True),
        ("full_stop", [], 1, True),
        ("green_light", [], 1, True),
        ("rolled_stop", ["stop_infraction"], 0.8, True),
        ("red_light", ["red_light"], 0.7, True),
        ("wrong_lane", ["outside_route_lanes"], pytest.approx(0.6, abs=0.1), True),
        ("pedestrian", ["collisions_pedestrian"], 0.5, False),
    ],
)
def test_scripted_drives_get_the_leaderboards_score(drives, name, kinds, penalty, ended):
    result = scored(drives / name)
    assert [event.kind for event in result.routewarden.events] == kinds
    assert (result.scores.score_penalty, result.scores.score_route == 100) == (penalty, ended)
    assert json.loads((drives / name / "seen.json").read_text()) == {
        "ended": ended,
        "doomed": bool(kinds),
        "sensors": 0,
    }


def test_circling_completes_next_to_nothing(drives):
    result = scored(drives / "circling")
    assert result.scores.score_route < 10 < result.routewarden.odometer.score
