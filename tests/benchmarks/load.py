"""The proxy under load, on loopback (Linux). Prints Markdown, and fails if a word is lost, crossed or leaked.

python -m tests.benchmarks.load [--streams 200] [--seconds 60]
python -m tests.benchmarks.load --ray      two Ray Serve replicas, of which one is killed
"""

import argparse
import asyncio
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import quantiles

from tests import ray_support
from tests.benchmarks.load_traffic import INSULT_EVERY, REPLY_SECONDS, WORDS_A_SECOND, drive, reply_to

FAULTS = {"lost", "crossed", "leaked", "hung"}
FIRST_SENTENCE = len(reply_to(1).partition(".")[0].split())
OUTAGE_SECONDS = 3
WORD_LIST_SERVER = """
import sys
from guardrail import Guard
from guardrail.classifiers import WordList
from guardrail.server.app import create_app
from guardrail.server.options import Options
from guardrail.server.running import run_app

app = create_app(Guard(classifier=WordList(["idiot"])), Options(upstream=sys.argv[1]))
run_app(app, "127.0.0.1", 0, lambda url: print(f"{url}/v1", flush=True))
"""


@contextmanager
def started(*arguments):
    """A Python process that prints its address first. It gets that as `url` and `port`."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url, port = re.findall(r"(http://127\.0\.0\.1:(\d+)/v1)", process.stdout.readline())[-1]
            process.port = int(port)
            yield process
        finally:
            process.kill()


def upstream_on(port=0):
    return started("-m", "tests.benchmarks.load_traffic", str(port))


def run(port, streams, seconds, meanwhile=None):
    """`meanwhile` is called in a thread, once all the streams are open."""

    async def beside():
        await asyncio.sleep(REPLY_SECONDS)
        return meanwhile and await asyncio.to_thread(meanwhile)

    async def both():
        return await asyncio.gather(drive(port, streams, seconds), beside())

    (results, steady), noted = asyncio.run(both())
    return results, steady, noted


def tally(results):
    return ", ".join(f"{count:,} {name}" for name, count in Counter(each.outcome for each in results).most_common())


def wait_for_word(results, place):
    waits = [1000 * (each.words[place] - each.began) for each in results if len(each.words) > place]
    cuts = quantiles(waits, n=20, method="inclusive")
    return f"{cuts[9]:,.0f} / {cuts[18]:,.0f}"


def row(name, server, streams, seconds):
    def memory():
        readings = []
        for _ in range(3):
            time.sleep(seconds / 3)
            readings.append(int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]))
        return " / ".join(f"{each / 1024:.0f}" for each in readings)

    results, steady, megabytes = run(server.port, streams, seconds, memory)
    if name == "Bare upstream":  # which has no guard to leak through
        results = [each._replace(outcome="whole") if each.outcome == "leaked" else each for each in results]
    rate = sum(steady <= at < steady + seconds for each in results for at in each.words) / seconds
    waits = wait_for_word(results, 0), wait_for_word(results, FIRST_SENTENCE - 1)
    print(f"| {name} | {streams} | {seconds:g} | {' | '.join(waits)} | {rate:,.0f} | {megabytes} | {tally(results)} |")
    return results


def after_a_kill(what, port, streams, seconds, kill):
    def later():
        time.sleep(seconds / 4)
        return kill()

    results, _, back = run(port, streams, seconds, later)
    later_ones = tally([each for each in results if each.began > back]) or "none began"
    print(f"\n{what}, under {streams} streams. Callers saw: {tally(results)}. Of those begun later: {later_ones}.")
    return results


def proxy(streams, seconds):
    print(
        f"Each reply is four sentences at {WORDS_A_SECOND} words a second, and one in {INSULT_EVERY} holds an insult. "
        f"Callers, server and upstream share {os.cpu_count()} cores. Times are in ms, median / 95th percentile. "
        "Memory is the server's, in MB, after each third of the run.\n\n"
        "| Server | Streams | Seconds | First text | First whole sentence | Words a second | Memory | Replies |\n"
        "|---|---|---|---|---|---|---|---|"
    )
    with ExitStack() as stack:
        upstream = stack.enter_context(upstream_on())
        results = row("Bare upstream", upstream, streams, seconds / 10)
        with started("-c", WORD_LIST_SERVER, upstream.url) as server:
            results += row("Proxy, word list", server, streams, seconds / 6)
        command = ["-m", "guardrail", "serve", "--port", "0", "--device", "cpu", "--upstream", upstream.url]
        server = stack.enter_context(started(*command))
        results += row("Proxy, bundled model", server, max(2, streams // 10), seconds / 6)
        results += row("Proxy, bundled model", server, streams, seconds)

        def kill():
            upstream.kill()
            time.sleep(OUTAGE_SECONDS)
            stack.enter_context(upstream_on(upstream.port))
            return time.monotonic()

        what = f"The upstream was killed, and restarted {OUTAGE_SECONDS} s later"
        return results + after_a_kill(what, server.port, streams, max(8, seconds / 6), kill)


def replicated(streams, seconds):
    def kill():
        os.kill(ray_support.replicas()[0], signal.SIGKILL)
        return time.monotonic() + 1

    with upstream_on() as upstream, ray_support.cluster(upstream=upstream.url, allow_open=True):
        what = "One of two Ray Serve replicas was killed, and given a second to be missed"
        return after_a_kill(what, int(ray_support.URL.rpartition(":")[2]), streams, seconds / 4, kill)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--ray", action="store_true")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ray and not options.isolated:
        sys.exit(
            subprocess.call([*ray_support.ISOLATED, sys.executable, "-m", __spec__.name, *sys.argv[1:], "--isolated"])
        )
    os.environ.pop("GUARDRAIL_API_KEY", None)
    results = (replicated if options.ray else proxy)(options.streams, options.seconds)
    if faults := [each for each in results if each.outcome in FAULTS]:
        sys.exit(f"Failed: {tally(faults)}")


if __name__ == "__main__":
    main()
