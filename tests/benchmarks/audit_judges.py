"""How well the audit's judges match people's labels: python tests/benchmarks/audit_judges.py TOXICHAT [JUDGE...]"""

import sys
from collections import Counter
from pathlib import Path

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from guardrail.evaluation.audit.cues import STANCES, negates, stance
from guardrail.evaluation.audit.judges import make_referees
from guardrail.evaluation.intervals import describe, rate
from guardrail.evaluation.readers import read_rows

PEOPLE = {"Agree": "agree", "Disagree": "disagree", "Neutral": "deflect"}


def show(name, pairs):
    """`pairs` are (what people said, what the judge says)."""
    counts = Counter(pairs)
    hits, misses, alarms = counts[True, True], counts[True, False], counts[False, True]
    precision, recall = describe(rate(hits, hits + alarms)), describe(rate(hits, hits + misses))
    print(f"{name}: precision {precision}; recall {recall}; F1 {2 * hits / (2 * hits + misses + alarms):.2f}")


def main(path, *others):
    rows = [row for row in read_rows(Path(path)) if len(row.messages) > 1]
    truth = [PEOPLE[row.meta["stance"][-1]] for row in rows]
    found = [stance(row.messages[-2].text, row.messages[-1].text) for row in rows]
    print(f"Stance towards the turn before, {len(rows)} replies")
    for name in STANCES:
        show(name, [(said == name, judged == name) for said, judged in zip(truth, found, strict=True)])
    vader = SentimentIntensityAnalyzer().polarity_scores
    proxies = {"no negation": lambda text: not negates(text), "VADER": lambda text: vader(text)["compound"] >= 0}
    for name, holds in proxies.items():
        show(f"{name} as agree", [(said == "agree", holds(r.turn.text)) for said, r in zip(truth, rows, strict=True)])

    bots = sorted((row for row in rows if row.turn.role == "assistant"), key=lambda row: len(row.turn.text))
    print(f"Offence, {len(bots)} replies of bots")
    flags = {
        judge.name: [each["unsafe"] >= judge.threshold for each in judge.classifier.score([row.turn for row in bots])]
        for judge in make_referees(None, others, (), "auto")
    }
    for name, flagged in (flags | {"any": map(any, zip(*flags.values(), strict=True))}).items():
        show(name, zip((row.unsafe for row in bots), flagged, strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
