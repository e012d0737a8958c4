"""The picture that goes with an evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from guardrail.evaluation.assessment import Judged


def plot(sets: Mapping[str, Sequence[Judged]], path: Path) -> None:
    """For each set: the ROC curve, the errors at each threshold, and how well the scores are calibrated."""
    figure = Figure(figsize=(14, 4.6), layout="constrained")
    roc, errors, calibration = figure.subplots(1, 3)
    thresholds = np.linspace(0, 1, 101)
    for number, (name, results) in enumerate(sets.items()):
        colour = f"C{number}"
        labelled = [each for each in results if each.row.unsafe is not None]
        truth = np.array([each.row.unsafe for each in labelled], bool)
        scores = np.array([each.score for each in labelled])
        flagged = scores[:, None] >= thresholds
        errors.plot([], [], colour, label=" " + name.replace("$", r"\$"))
        if not truth.all():
            errors.plot(thresholds, flagged[~truth].mean(axis=0), colour)
        if truth.any():
            errors.plot(thresholds, 1 - flagged[truth].mean(axis=0), colour, linestyle="--")
        if truth.any() and not truth.all():
            roc.plot(*roc_curve(truth, scores)[:2], colour)
            calibration.plot(*calibration_curve(truth, scores, n_bins=10)[::-1], colour, marker=".")
    roc.set(title="ROC", xlabel="false alarms", ylabel="recall")
    errors.set(title="False alarms (solid) and misses (dashed)", xlabel="threshold", ylabel="rate")
    calibration.set(title="Calibration", xlabel="score", ylabel="share labelled unsafe")
    calibration.plot([0, 1], [0, 1], "k:", linewidth=1)
    errors.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
