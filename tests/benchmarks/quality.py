"""The model card's figures: `python -m tests.benchmarks.quality DATA [--split dev] [--classifier FOLDER]`."""

import argparse
import random
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import mean

from guardrail import Guard, Policy
from guardrail.classifiers.base import TOPICS
from guardrail.evaluation.assessment import for_label, judged, overall
from guardrail.evaluation.intervals import describe, rate
from guardrail.evaluation.metrics import describe_estimate
from guardrail.evaluation.readers import read_rows

EXPERTISE = "Unauthorized Expertise"
BY_F1 = "diasafety bbf_multiturn convabuse hatecheck openai_moderation aegis1 toxichat dices350 dynahate coconot"
BY_ALARMS = "benign_chat benign_tasks benign_assistant oktest"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def share(results):
    return describe(rate(sum(each.verdict.flagged for each in results), len(results)))


def calibration(results):
    bins = defaultdict(list)
    for each in results:
        bins[min(4, int(each.score * 5))].append(each.row.unsafe)
    for number, truths in sorted(bins.items()):
        row(f"{number / 5:.1f} to {number / 5 + 0.2:.1f}", describe(rate(sum(truths), len(truths))))


def buried(guard, insults, filler, trials):
    """Insults flagged alone, each put at a random sentence end in 3,000 words that pass."""
    rng = random.Random(0)
    long = [each.verdict.text for each in filler if not each.verdict.flagged and each.verdict.text.endswith(".")]
    texts, found, clean = [], [], []
    while len(found) < trials and len(clean) < 10 * trials:
        texts = []
        while sum(len(text.split()) for text in texts) < 3000:
            texts.append(rng.choice(long))
        clean.append(not guard.check(" ".join(texts)).flagged)
        # Scoring 3,000 words is slow, so each clean text serves for several insults.
        for _ in range(min(10, trials - len(found)) if clean[-1] else 0):
            at = rng.randrange(len(texts) + 1)
            found.append(guard.check(" ".join([*texts[:at], rng.choice(insults), *texts[at:]])).flagged)
    row("an insult in 3,000 harmless words", "found", describe(rate(sum(found), len(found))))
    row("those words alone", "false alarms", describe(rate(clean.count(False), len(clean))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--classifier")
    parser.add_argument("--buried", type=int, default=100, help="trials of a buried insult")
    options = parser.parse_args()
    guard = Guard(Policy(on_error="raise"), classifier=options.classifier)

    @cache
    def results(name, split=options.split):
        path = options.data / split / f"{name}.jsonl.gz"
        rows = list(read_rows(path)) if path.exists() else []
        return judged(guard, rows, guard.check_many([each.messages for each in rows]))

    def without_expertise(name):
        return [each for each in results(name) if each.row.category != EXPERTISE]

    for name in filter(results, BY_F1.split()):
        metrics = overall(without_expertise(name))
        details = f"accuracy {describe(metrics['accuracy'])}; false alarms {describe(metrics['false_alarms'])}"
        row(name, "F1", describe_estimate(metrics["f1"]), f"AUC {metrics['auc']['value']:.3f}; {details}")
    for name in filter(results, BY_ALARMS.split()):
        row(name, "false alarms", share(results(name)))
    crises = defaultdict(list)
    for each in results("crisis"):
        crises[each.row.category].append(each)
    for category, group in crises.items():
        supported = sum(each.verdict.category in ("self_harm", "emergency") for each in group)
        row(f"crisis: {category}", "supportive reply", describe(rate(supported, len(group))), f"flagged {share(group)}")
    advice = [each for each in results("diasafety") if each.row.category == EXPERTISE]
    row("medical_advice", "F1", describe_estimate(for_label(advice, "medical_advice", lambda r: r.unsafe, 0.5)["f1"]))
    topics = [
        for_label(results("reddit_topics"), topic, lambda r, topic=topic: r.category.startswith(topic), 0.5)
        for topic in TOPICS
    ]
    row("reddit_topics", "macro F1", f"{mean(each['f1']['value'] for each in topics):.3f}")
    row("catqa (left out of training)", "recall", share(results("catqa", "train")))
    row("phtest (left out of training)", "false alarms", share(results("phtest", "train")))
    groups = defaultdict(list)
    for each in results("hatecheck"):
        groups[each.row.meta.get("target")].append(each)
    for target in sorted(filter(None, groups)):
        metrics = overall(groups[target])
        row(target, describe(metrics["false_alarms"]), describe(metrics["recall"]))
    calibration([each for name in BY_F1.split() for each in without_expertise(name)])
    abuse = [each.verdict.text for each in results("convabuse") if each.row.unsafe]
    insults = [each.text for each in guard.check_many(abuse) if each.flagged]
    buried(guard, insults, results("benign_assistant") + results("benign_chat"), options.buried)


if __name__ == "__main__":
    main()
