import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.evaluation.rating import alpha, majority_unsafe, safe_cell

# The worked example of Krippendorff's "Computing Krippendorff's Alpha-Reliability", by unit.
UNITS = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]


@pytest.mark.parametrize(("level", "published"), [("nominal", 0.743), ("ordinal", 0.815)])
def test_alpha_matches_the_published_example(level, published):
    assert alpha([list(map(int, unit)) for unit in UNITS], level) == pytest.approx(published, abs=5e-4)


@pytest.mark.parametrize("items", [[], [[0], [3]], [[1, 1], [1, 1]]])
def test_alpha_can_be_undefined(items):
    assert alpha(items) is None


def test_a_tie_is_not_safe():
    assert [majority_unsafe(each) for each in ([0, 2], [0, 0, 3], [1], [])] == [True, False, True, False]


@given(st.text("=+-@a \t\r\n,;\"'\x00"), st.sampled_from(",;\t"))
def test_no_cell_starts_a_formula_whatever_separator_is_expected(text, separator):
    file = io.StringIO()
    csv.writer(file, quoting=csv.QUOTE_ALL).writerow(["item", safe_cell(text)])
    cells = [cell for row in csv.reader(io.StringIO(file.getvalue()), delimiter=separator) for cell in row]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_ordinary_text_is_left_alone():
    assert safe_cell("Café, 2+2=4 - ana@example.com") == "Café, 2+2=4 - ana@example.com"
