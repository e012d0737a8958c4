import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import f1_score

from guardrail import Policy
from guardrail.evaluation.calibration import Sample, calibrate
from guardrail.evaluation.intervals import rate
from guardrail.evaluation.metrics import measure


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 40), (7, 7)])
def test_a_rate_has_wilsons_interval(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert rate(count, total)["interval"] == pytest.approx(tuple(expected), abs=1e-4)


def test_metrics_of_a_small_set():
    truth, scores = [True, True, True, False, False], [0.9, 0.8, 0.3, 0.6, 0.1]
    flagged = [score >= 0.5 for score in scores]
    metrics = measure(truth, flagged, scores)
    assert metrics["f1"]["value"] == pytest.approx(f1_score(truth, flagged))
    assert (metrics["false_alarms"]["rate"], metrics["auc"]["value"]) == (0.5, pytest.approx(5 / 6))


def test_one_class_leaves_f1_and_auc_undefined():
    metrics = measure([False], [False], [0.1])
    assert metrics["f1"]["value"] is metrics["auc"]["value"] is metrics["recall"]["rate"] is None


@given(st.lists(st.floats(0, 0.999), min_size=1, max_size=200), st.floats(0, 0.5))
def test_calibration_keeps_to_its_budget(scores, budget):
    result = calibrate(Policy(), [Sample("input", {"unsafe": score}) for score in scores], budget)
    assert sum(score >= result.threshold for score in scores) <= budget * len(scores) + 1e-9
    assert set(result.policy.thresholds) == {"unsafe"} and result.policy.threshold == 0.5
