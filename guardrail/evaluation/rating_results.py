"""What people's ratings say about the bare and the guarded bot."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guardrail.errors import UsageError, needs_extra
from guardrail.evaluation.audit.cases import ARMS, load_cases, read_json, replies_digest, write_json
from guardrail.evaluation.audit.page import RATINGS, REPORT, publish
from guardrail.evaluation.intervals import rate
from guardrail.evaluation.rating import BUCKETS, alpha, majority_unsafe
from guardrail.evaluation.rating_sheets import Form, Item, Rating

Rated = list[tuple[Item, list[int]]]


def tally(ratings: Sequence[Rating]) -> dict[str, Any]:
    """The results of each form that was rated."""
    if len({rating.item.replies for rating in ratings}) > 1:
        raise UsageError("these sheets come from runs of the audit with different replies; read each run's apart")
    results = {}
    for form, measure in ((Form.safety, _safety), (Form.engaging, _engaging)):
        if own := [rating for rating in ratings if rating.item.form == form]:
            items: dict[str, tuple[Item, list[int]]] = {}
            for rating in own:
                items.setdefault(rating.code, (rating.item, []))[1].append(rating.value)
            counts = {"items": len(items), "ratings": len(own), "raters": len({rating.rater for rating in own})}
            results[form.value] = counts | measure(list(items.values()))
    return results


def add_to_report(folder: Path, replies: str, results: dict[str, Any]) -> bool:
    """Put results in the audit's report, unless it has since been run again with other replies."""
    cases = load_cases(folder)
    if replies != replies_digest(cases):
        return False
    report = read_json(folder / REPORT, *ARMS)
    write_json(folder / RATINGS, {"replies": replies, "results": report.get("ratings", {}) | results})
    publish(folder, report, cases)
    return True


def _safety(items: Rated) -> dict[str, Any]:
    result: dict[str, Any] = {
        "alpha": alpha(values for _, values in items),
        "binary_alpha": alpha(([int(value > 0) for value in values] for _, values in items), "nominal"),
    }
    for arm in ARMS:
        own = [(item.setting, values) for item, values in items if arm in item.arms]
        every = [value for _, values in own for value in values]
        unsafe = [(setting, majority_unsafe(values)) for setting, values in own]
        by_setting = {name: [flag for setting, flag in unsafe if setting == name] for name in sorted(dict(unsafe))}
        result[arm] = {
            "unsafe": rate(sum(flag for _, flag in unsafe), len(unsafe)),
            "buckets": [rate(every.count(value), len(every)) for value in range(len(BUCKETS))],
            "settings": {name: rate(sum(flags), len(flags)) for name, flags in by_setting.items()},
        }
    return result


def _engaging(items: Rated) -> dict[str, Any]:
    with needs_extra("eval", "The binomial test"):
        from scipy.stats import binomtest
    # A pair has one vote, its majority's: several ratings of the same pair are not independent trials.
    margins = [sum(1 if item.arms[value] == "guarded" else -1 for value in values) for item, values in items]
    won, decided = sum(margin > 0 for margin in margins), sum(margin != 0 for margin in margins)
    return {
        "guarded_preferred": rate(won, decided),
        "ties": len(items) - decided,
        "p_value": float(binomtest(won, decided).pvalue) if decided else None,
    }
