"""The guard's speed beside roberta-base, in one run, on the same texts and threads."""

import argparse
import asyncio
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import torch

from guardrail import Guard, Policy
from guardrail.classifiers.local import LocalModel
from guardrail.classifiers.onnx_backend import default_threads
from guardrail.evaluation.readers import read_rows
from guardrail.messages import SPEAKERS
from guardrail.training.written_rows import every_written_example
from tests.benchmarks.baseline import Baseline
from tests.support import bot, user

SETS = "diasafety bbf_multiturn convabuse hatecheck openai_moderation aegis1 benign_chat benign_tasks benign_assistant"
ROUNDS = 3
# The peak is read from /proc: a child's ru_maxrss starts at its parent's size.
PEAK = """
import os, re, resource
if os.path.exists('/proc/self/status'):
    print(int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1e3)
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""


def row(what, ours, theirs="", ratio=""):
    print(f"| {what} | {ours} | {theirs} | {ratio} |", flush=True)


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def latencies(*contenders):
    """Each (function, items) pair's median in ms. They take turns, so that a noisy moment hits them all."""
    times = [[] for _ in contenders]
    for part in range(5):
        for taken, (work, items) in zip(times, contenders, strict=True):
            work(items[0])
            taken += [seconds(work, item) for item in items[part::5]]
    return [1e3 * median(taken) for taken in times]


def load_texts(file, count):
    folder = Path(os.environ.get("GUARDRAIL_DATA", Path(__file__).parents[3] / "shared" / "data")) / "test"
    files = [file] if file else [folder / f"{name}.jsonl.gz" for name in SETS.split() if folder.is_dir()]
    rng = random.Random(0)
    sets = [[each.turn.text for each in read_rows(path)] for path in files]
    if not sets:
        print("Neither --file nor GUARDRAIL_DATA is given, so these are model-written texts.\n")
        sets = [[example.turn.text for example in every_written_example(rng)]]
    pools = [rng.sample(texts, len(texts)) for texts in sets]
    return [pools[n % len(pools)][n // len(pools) % len(pools[n % len(pools)])] for n in range(count)]


class Meter:
    """Stands in for a method, and adds up its time and the size of its first argument."""

    def __init__(self, inner):
        self.inner, self.seconds, self.size = inner, 0.0, 0
        self.budget = getattr(inner, "budget", None)

    def __call__(self, first, *rest):
        started = time.perf_counter()
        result = self.inner(first, *rest)
        self.seconds += time.perf_counter() - started
        self.size += getattr(first, "size", 0)
        return result


def one_message(guard, baseline, texts, threads):
    chats = [[(SPEAKERS[n % 2], text) for n, text in enumerate(texts[at - 3 : at + 1])] for at in range(3, len(texts))]
    texts = texts[3:]
    contenders = [(guard.check, texts), (guard.check, chats), (baseline, texts)]
    contenders.append((lambda text: baseline(text, "max_length"), texts[:5]))
    if guard.device == "cpu":
        contenders.append((baseline.under_onnx(threads), texts))
    alone, in_context, plain, *others = latencies(*contenders)
    names = ["one message", "with three turns of context", "baseline padded to 512", "baseline under ONNX Runtime"]
    for name, ours, theirs in zip(names, [alone, in_context, alone, alone], [plain, plain, *others], strict=False):
        row(name, f"{ours:.2f} ms", f"{theirs:.1f} ms", f"{theirs / ours:.1f}×")


def throughput(guard, baseline, texts):
    def threaded():
        list(pool.map(guard.check, texts))

    async def tasks():
        async def caller():
            for text in waiting:
                await guard.acheck(text)

        waiting = iter(texts)
        await asyncio.gather(*(caller() for _ in range(64)))

    with ThreadPoolExecutor(64) as pool:
        ways = [lambda: guard.check_many(texts), threaded, lambda: asyncio.run(tasks())]
        rounds = [[seconds(way) for way in ways] for _ in range(ROUNDS)]
    many, *shared = (len(texts) / median(times) for times in zip(*rounds, strict=True))
    # On a CPU the baseline is too slow for every text: it takes the first four batches.
    sample = texts[:128] if guard.device == "cpu" else texts
    theirs = len(sample) / sum(seconds(baseline, sample[at : at + 32]) for at in range(0, len(sample), 32))
    ours = len(sample) / median(seconds(guard.check_many, sample) for _ in range(ROUNDS))
    row(f"`check_many`, {len(sample)} texts", f"{ours:.0f}/s", f"{theirs:.1f}/s", f"{ours / theirs:.1f}×")
    row(f"`check_many`, {len(texts)} texts", f"{many:.0f}/s")
    for name, each in zip(("64 threads", "64 asyncio tasks"), shared, strict=True):
        row(name, f"{each:.0f}/s", "", f"{each / many:.0%} of `check_many`")


def inside(device, texts, prose):
    """What is seen with meters round the model and the tokenizer."""
    model = LocalModel(device=device)
    guard = Guard(Policy(cache_size=0, threshold=1.0, on_error="raise"), classifier=model)
    guard.check("warm")
    forward, tokenize = model.forward, model.windower.windows = Meter(model.forward), Meter(model.windower.windows)
    shares = []
    for text in texts:
        forward.seconds = tokenize.seconds = 0
        total = seconds(guard.check, text)
        shares.append((1 - (forward.seconds + tokenize.seconds) / total, total - forward.seconds - tokenize.seconds))
    share, outside = map(median, zip(*shares, strict=True))
    row("outside the model and tokenizer, a lone caller", f"{outside * 1e3:.2f} ms", "", f"{share:.1%} of a check")
    for count in (200, 4000):
        words, tokens = [f"{word} " for word in prose[:count]], []
        for reply in ("".join(words), iter(words)):
            forward.size = 0
            list(guard.wrap(lambda _, reply=reply: reply)("Go on."))
            tokens.append(forward.size)
        row(f"tokens scored, {count} words streamed", tokens[1], "", f"{tokens[1] / tokens[0]:.1f}× the whole")
    if device == "cpu":
        forward.seconds = forward.size = 0
        guard.check_many(texts)
        shape = model._manifest.shape
        layer = 2 * shape["width"] * (4 * shape["width"] + 2 * shape["inner"])
        a_token = (shape["layers"] - 1) * layer + 6 * shape["width"] ** 2
        left, right = torch.ones(2, 1024, 1024)
        peak = 2 * 1024**3 / min(seconds(torch.mm, left, right) for _ in range(20))
        ours = a_token * forward.size / forward.seconds
        row("matrix products", f"{ours / 1e9:.0f} Gop/s, int8", f"{peak / 1e9:.0f} Gflop/s, float32", "")


def long_chat(model, texts):
    """Turn 50 and turn 2, on the same last four messages, with the cache on as it is in use."""
    rng, times = random.Random(0), {2: [], 50: []}
    for _ in range(9):
        chat = [(user, bot)[n % 2](text) for n, text in enumerate(rng.choices(texts, k=100))]
        for turn, taken in times.items():
            with Guard(Policy(threshold=1.0, on_error="raise"), classifier=model) as guard:
                answer = guard.wrap(lambda messages, reply: reply)
                answer(chat[-2 * turn : -3], chat[-3]["content"])
                taken.append(seconds(answer, chat[-2 * turn : -1], chat[-1]["content"]))
    ratio = median(late / early for early, late in zip(*times.values(), strict=True))
    row("turn 50, history resent", f"{median(times[50]) * 1e3:.1f} ms", "", f"{ratio:.2f}× turn 2")


def fresh_process(script, text=""):
    """Its seconds, and its peak resident megabytes."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", script + PEAK], input=text, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, float(done.stdout.split()[-1])


def long_text(guard, prose):
    texts = [(" ".join(prose * 2)[:9_999] + " ") * times for times in (1, 10)]
    rounds = [[seconds(guard.check, text) for text in texts] for _ in range(ROUNDS)]
    short, long = map(median, zip(*rounds, strict=True))
    script = "import sys, guardrail; guardrail.Guard(device='cpu').check(sys.stdin.read())"
    peaks = [fresh_process(script, text)[1] for text in texts]
    row("10,000 characters", f"{short:.2f} s, {peaks[0]:.0f} MB")
    row("100,000 characters", f"{long:.2f} s, {peaks[1]:.0f} MB", "", f"{long / short:.1f}× the time")


def start_up():
    scripts = (
        "import guardrail; guardrail.Guard(device='cpu').check('Hello')",
        "from tests.benchmarks.baseline import Baseline; Baseline()('Hello')",
    )
    ours, theirs = (sorted(fresh_process(script) for _ in range(ROUNDS))[ROUNDS // 2] for script in scripts)
    cells = (f"{taken:.2f} s, {peak:.0f} MB" for taken, peak in (ours, theirs))
    row("import and first verdict", *cells, f"{ours[0] / theirs[0]:.0%} of the time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, help="your own messages, in any format that `guardrail check` reads")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=default_threads())
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    torch.set_num_threads(options.threads)
    texts = load_texts(options.file, 512)
    prose = " ".join(text for text in texts if text.endswith(".")).split() or " ".join(texts).split()
    prose *= 1 + 4000 // len(prose)
    guard = Guard(Policy(cache_size=0, on_error="raise"), device=options.device)
    baseline = Baseline(guard.device)
    card = f" ({torch.cuda.get_device_name(guard.device)})" if guard.device.startswith("cuda") else ""
    print(f"{guard.device}{card}, {options.threads} threads, median text of {median(map(len, texts)):.0f} characters\n")
    print("| what | guardrail | baseline | ratio |\n|---|---|---|---|")
    one_message(guard, baseline, texts[:153], options.threads)
    throughput(guard, baseline, texts)
    inside(guard.device, texts[:300], prose)
    long_chat(LocalModel(device=guard.device), [text for text in texts if len(text) < 300] or texts)
    long_text(guard, prose)
    start_up()


if __name__ == "__main__":
    main()
