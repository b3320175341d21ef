"""An accident table is read rightly, however a spreadsheet wrote its numbers, or refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.label import numbers
from routestore.errors import InputError


@pytest.fixture
def enrich(labelled, tmp_path, label):
    def run(table, code=0):
        (tmp_path / "own.csv").write_text(table)
        more = ("--count", 1, "--jobs", 1, "--set", "label.enrich.max_clip_s=1")
        return label(
            "enrich", labelled, "--out", tmp_path / "subset", "--accidents", tmp_path / "own.csv", *more, code=code
        )

    return run


@pytest.mark.parametrize(
    "table",
    [
        "hazard;weight\ncut_in;7,5\nlead_stopped;2,5",
        "hazard;weight\ncut_in;1.500,75\nlead_stopped;500,25",
        'hazard,weight\ncut_in,"1,500,000"\nlead_stopped,"500,000"',
        "hazard\tweight\ncut_in\t1\N{NARROW NO-BREAK SPACE}500\nlead_stopped\t500",
        "hazard;weight\ncut_in;75,0 %\nlead_stopped;25 %",
        "hazard,weight\ncut_in,3.000\nlead_stopped,1.000",
        "hazard,weight,year\ncut_in,3,2004\nlead_stopped,1,2004",
    ],
)
def test_it_is_read_rightly(enrich, table):
    assert [row["wanted_share"] for row in enrich(table)["hazards"]] == [0.25, 0.75]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("hazard;weight\ncut_in;1.500\nlead_stopped;500", "line 2: '1.500' is ambiguous"),
        ('hazard,weight\ncut_in,500\nlead_stopped,"1,500"', "Write 1500 or 1,5000"),
        ("hazard;weight\ncut_in;1.125 %\nlead_stopped;5 %", "Write 1125 % or 1.1250 %."),
        ("hazard,weight\ncut_in,7,5\nlead_stopped,2", "7,5 is ambiguous"),
        ("hazard,weight,\ncut_in,7,5\nlead_stopped,2,5", "7,5 is ambiguous"),
        ("hazard,weight,note\ncut_in,1,500\nlead_stopped,500", "1,500 is ambiguous"),
        ("hazard,weight,note\ncut_in,1,500,\nlead_stopped,500,", "1,500 is ambiguous"),
        ("hazard;weight\ncut_in;7,5\nlead_stopped;2.5", "needs a decimal comma, and '2.5' a decimal point"),
        ("hazard;weight\ncut_in;5%\nlead_stopped;2", "'5%' is no weight"),
        ("hazard;weight\ncut_in;-1", "'-1' is no weight"),
        ("hazard;weight\ncut_in;", "'' is no weight"),
    ],
)
def test_what_is_ambiguous_is_refused(enrich, table, message):
    assert message in enrich(table, code=2)


@given(
    st.lists(st.integers(1, 10**9), min_size=1, max_size=5),
    st.integers(0, 3),
    st.sampled_from([".,", ",.", ", ", ".'"]),
    st.booleans(),
)
def test_no_locale_is_ever_misread(wholes, digits, marks, grouped):
    values = [whole / 10**digits for whole in wholes]
    texts = [f"{value:{',' * grouped}.{digits}f}".translate(str.maketrans(".,", marks)) for value in values]
    try:
        read = numbers.weights([("here", text) for text in texts])
    except InputError as error:
        read = str(error)
    if isinstance(read, str):
        assert "is ambiguous" in read
    else:
        assert [each / sum(read) for each in read] == pytest.approx([each / sum(values) for each in values])
