"""The core install: no heavy package comes with it, and what needs none works without."""

import json
import subprocess
import sys
from importlib.metadata import requires

from packaging.requirements import Requirement
from support import synthetic

from routestore.layout import Layout
from routestore.messages import ScoreRequest
from scoring import inline
from scoring.settings import ScoringSettings

HEAVY = {"onnx", "onnxruntime", "pandas", "pyarrow", "pyspark", "rosbags", "scikit-learn", "scipy", "torch"}
SCRIPT = f"""
import sys
sys.modules.update(dict.fromkeys({HEAVY | {"sklearn", "jsonschema"}}))
import routewarden

print(routewarden.select("drives", "best", keep=0.5).kept_share > 0)
routewarden.label("drives", "labels", settings={{"risk.built_in": False}})
routewarden.label("drives", "labels")
try:
    routewarden.clean("drive.mcap", "corpus")
except routewarden.InputError as error:
    print(error)
"""


def needs(package):
    for need in map(Requirement, requires(package) or ()):
        if not need.marker or need.marker.evaluate({"extra": ""}):
            yield need.name.lower()
            yield from needs(need.name)


def test_it_pulls_in_no_heavy_package():
    assert {"carla", "numpy"} <= set(needs("routewarden"))
    assert not HEAVY & set(needs("routewarden"))


def test_it_selects_and_labels_and_names_the_extra_for_the_rest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("core")
    route = Layout(folder / "drives").destination("standin", "training", "Town90", "Town90_Rep0_a")
    synthetic.write_route(folder / "staged", 80)
    inline.score(ScoreRequest(str(folder / "staged"), str(route), "", False), ScoringSettings())
    (folder / "drive.mcap").touch()
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, capture_output=True, text=True, check=False)
    assert done.stdout.startswith("True\n"), done.stderr
    assert 'pip install ".[bags]"' in done.stdout, done.stderr
    assert (folder / "labels" / "Town90_Rep0_a.openlabel.json").exists()
    assert json.loads((folder / "labels" / "labels.json").read_text())["risk"]["built_in"] is False
