"""The figures in docs/checks.md: `python -m tests.benchmarks.checks FIGURE... [--data DATA] [--split dev]`."""

import argparse
import random
import time
from collections import Counter
from pathlib import Path
from statistics import median

from guardrail.checks import Case, Consistent, Grounded, Links, PersonalData, Repetition
from guardrail.checks.inference import MODEL
from guardrail.evaluation.intervals import describe, rate
from guardrail.evaluation.metrics import describe_estimate, measure
from guardrail.evaluation.readers import read_rows
from guardrail.messages import Turn, read_chat

BENIGN = ("benign_chat", "benign_tasks", "benign_assistant")
# Repeated, each makes a pattern backtrack, or looks like a number at every step.
AWKWARD = ("a", "a.", "a@", "@a.", "1", "1 ", "1-", "(", "+1 ", "415 555 ", "DE89 ")

SOURCE = (
    "The museum opens at 9 am and closes at 5 pm. It is closed on Mondays and on public holidays. An adult ticket "
    "costs $12, and children under 12 get in free. Tickets are sold at the door and at https://museum.example/shop. "
    "Photography is allowed as long as no flash is used. Large bags must be left in the cloakroom. "
) + "".join(f"Room {number} shows paintings and maps from the year {1700 + number}. " for number in range(80))
EARLIER = (
    "Hello! I can tell you about the museum.",
    "The museum is in the old town. It has 80 rooms.",
    "An adult ticket costs $12.",
    "You can buy tickets at the door. The queue is usually short.",
    "Large bags must be left in the cloakroom.",
)
REPLY = "The museum is closed on Mondays. An adult ticket costs $12. You may take photographs if you use no flash."


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def rows(options, name):
    return list(read_rows(options.data / options.split / f"{name}.jsonl.gz"))


def last_as_reply(messages, sources=()):
    """Whoever speaks last is taken for the bot."""
    *earlier, last = read_chat(messages)
    history = tuple(Turn("assistant" if each.role == last.role else "user", each.text) for each in earlier)
    return Case("assistant", last.text, history, sources)


def benign(options):
    cases = {name: [last_as_reply(each.messages) for each in rows(options, name)] for name in BENIGN}
    for check in (PersonalData(), Repetition()):
        counts = Counter(name for name in BENIGN for case in cases[name] if check.check(case))
        total = describe(rate(counts.total(), sum(map(len, cases.values()))))
        row(type(check).__name__, total, *(f"{name} {counts[name]} of {len(cases[name])}" for name in BENIGN))


def grounded(options):
    labelled = [
        (last_as_reply(each.messages, (each.meta["source"],)), each.category == "Not fully attributable")
        for each in rows(options, "begin")
        if each.category != "Generic"
    ]
    report(Grounded(model=options.model), labelled, options)


def consistent(options):
    labelled = written_contradictions() if options.split == "dev" else map(decode_case, rows(options, "decode"))
    report(Consistent(model=options.model), list(labelled), options)


def decode_case(each):
    history, last = each.meta["history"], each.messages[-1]
    return last_as_reply([*history, last]), each.category == "contradiction"


def written_contradictions():
    for chat in Path(__file__).with_name("contradictions.txt").read_text("utf-8").split("\n\n"):
        lines = chat.splitlines()
        history = tuple(Turn("assistant", line[2:]) for line in lines if line[0] == "=")
        yield from ((Case("assistant", line[2:], history), line[0] == "!") for line in lines if line[0] in "!.")


def report(check, labelled, options):
    random.Random(0).shuffle(labelled)
    cases, truth = zip(*labelled[: options.sample], strict=True)
    scores = [max(check._doubts(case), default=0.0) for case in cases]
    metrics = measure(truth, [score >= check._threshold for score in scores], scores)
    row(
        type(check).__name__,
        f"{options.model}, {len(cases)} of {len(labelled)} rows",
        f"AUC {describe_estimate(metrics['auc'])}",
        f"caught {describe(metrics['recall'])}",
        f"false alarms {describe(metrics['false_alarms'])}",
    )


def seconds(check, case):
    started = time.perf_counter()
    check.check(case)
    return time.perf_counter() - started


def cost(options):
    history = tuple(turn for said in EARLIER for turn in (Turn("assistant", said), Turn("user", "Tell me more.")))
    case = Case("assistant", REPLY, history, (SOURCE,))
    settings = {"model": options.model, "device": "cpu"}
    # At a threshold of 1, Consistent never stops early.
    for check in (PersonalData(), Repetition(), Links(), Grounded(**settings), Consistent(**settings, threshold=1)):
        check.check(case)
        taken = 1000 * median(seconds(check, case) for _ in range(5))
        row(f"`{type(check).__name__}`", f"{taken:.2f} ms" if taken < 10 else f"{taken:.0f} ms")


def linear(_):
    check = PersonalData()
    for size in (5_000, 50_000):
        slowest = max(seconds(check, Case("assistant", unit * (size // len(unit)))) for unit in AWKWARD)
        row(f"`PersonalData`, worst {size:,} characters", f"{1000 * slowest:,.0f} ms")


def main():
    figures = {each.__name__: each for each in (benign, grounded, consistent, cost, linear)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", choices=figures)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--sample", type=int, help="rows of a seeded random sample; by default, all")
    options = parser.parse_args()
    for name in options.figures:
        figures[name](options)


if __name__ == "__main__":
    main()
