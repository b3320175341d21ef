import pytest

from benchmarks.chaos import trial


@pytest.mark.slow
@pytest.mark.parametrize("external", [False, True], ids=["built-in", "external"])
def test_a_short_chaos_run_loses_nothing(tmp_path_factory, external):
    result = trial(tmp_path_factory.mktemp("chaos"), faults=15, seed=5, gap_s=0.8, external=external)
    assert result["faults"].total() == 15
    assert result["routes"]["accepted"] >= 8
    assert not any(result["problems"].values()), result
