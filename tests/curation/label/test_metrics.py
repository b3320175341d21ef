import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from support import inprocess

from curation.label import agreement, f1


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_kappa_is_scikit_learns(answers):
    one, other = zip(*answers, strict=True)
    wanted = metrics.cohen_kappa_score(one, other)
    assert agreement.kappa(one, other) == (None if math.isnan(wanted) else pytest.approx(wanted, abs=1e-12))


@given(st.dictionaries(st.tuples(st.sampled_from("abc"), st.sampled_from("xy")), st.tuples(*[st.integers(0, 255)] * 2)))
def test_f1_is_scikit_learns(marks):
    sides = [{key: both[side] for key, both in marks.items()} for side in (0, 1)]
    tables = [
        np.array([[side.get((hazard, name), 0) >> at & 1 for hazard in "abc"] for name in "xy" for at in range(8)])
        for side in sides
    ]
    each = metrics.f1_score(*tables, average=None, zero_division=np.nan)
    pooled = metrics.precision_recall_fscore_support(*tables, average="micro", zero_division=np.nan)[:3]
    micro = f1.score(*sides)
    ours = [*(f1.score(*sides, hazard).f1 for hazard in "abc"), micro.precision, micro.recall, micro.f1]
    assert [math.nan if value is None else value for value in ours] == pytest.approx([*each, *pooled], nan_ok=True)


def test_entropy_is_normalised():
    assert agreement.entropy([0, 0.5, 2 / 3, 1]) == pytest.approx([0, 1, 0.9183, 0], abs=1e-4)


def test_f1_counts_critical_hazards_only(labelled, tmp_path, label):
    rows = [
        "Recording;Hazard;First frame;Last frame",
        "Town01_Rep0_cut;cut_in;9;17",
        "",
        "Town01_Rep0_lead;H3-VEH-01;0;9",
    ]
    (tmp_path / "p.csv").write_text("\r\n".join(rows), "utf-8-sig")
    found = label("f1", labelled, tmp_path / "p.csv")
    assert [found["micro"][key] for key in ("hits", "false_alarms", "misses")] == [7, 2, 10]
    assert (found["macro_f1"], found["ignored_rows"], found["events_found"], found["unreviewed"]) == (7 / 16, 1, 1, 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("nowhere,cut_in,1,2", "no recording 'nowhere'"),
        ("Town01_Rep0_cut,cutin,1,2", "Did you mean cut_in?"),
        ("Town01_Rep0_cut,cut_in,1,40", "from 0 to 39"),
        ("Town01_Rep0_cut,cut_in,1", "do not match"),
    ],
)
def test_a_bad_prediction_is_refused_by_its_line(labelled, tmp_path, label, row, message):
    (tmp_path / "p.csv").write_text(f"recording,hazard,first_frame,last_frame\n{row}\n")
    said = label("f1", labelled, tmp_path / "p.csv", code=2)
    assert "line 2" in said
    assert message in said


def test_f1_warns_of_a_file_that_was_changed_by_hand(out, tmp_path, label, capsys):
    (tmp_path / "p.csv").write_text("recording,hazard,first_frame,last_frame\nTown01_Rep0_cut,cut_in,9,15\n")
    before = label("f1", out, tmp_path / "p.csv")
    path = out / "Town01_Rep0_cut.openlabel.json"
    path.write_text(path.read_text().replace('"frame_end":15', '"frame_end":17'))
    assert before["edited_files"] == []
    assert label("f1", out, tmp_path / "p.csv") == before | {"edited_files": [path.name]}
    assert inprocess.main(["label", "f1", str(out), str(tmp_path / "p.csv")]) == 0
    assert f"Warning: {path.name} was changed by hand" in capsys.readouterr().out
