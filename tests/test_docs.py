"""Every code block of the README and the docs runs, a page at a time, in an empty folder.

Python blocks share a namespace. A block with a file name after its language is written to that file.
A `text` block is sample output. A command that serves is left running until the page ends.
"""

import os
import re
import shlex
import socket
import subprocess
import sys
import time
import types
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.upstream import Upstream

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SERVER = re.compile(r"(?:\w+=\S+ )*guardrail (?:serve|collect) [^\n]*--port (\d+)[^\n]*")


def shell(code):
    for line in code.splitlines():
        # These tests are themselves run by `make test`, and test_packaging.py runs the installs.
        if line.startswith("make "):
            subprocess.run([*shlex.split(line, comments=True), "--dry-run"], cwd=ROOT, check=True)
        elif line.startswith("pip install "):
            extras = re.search(r'"\.\[(\w+)\]"', line)
            assert not extras or f"\n{extras[1]} = [" in (ROOT / "pyproject.toml").read_text()
    rest = re.sub(r"(?m)^(make|pip install) .*", "", code)
    subprocess.run(["bash", "-e", "-c", rest], check=True, stdin=subprocess.DEVNULL)


def serve(command, port, stack):
    process = subprocess.Popen(["bash", "-c", f"exec env {command}"])
    stack.callback(process.wait)
    stack.callback(process.terminate)
    while process.poll() is None:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.1)
    pytest.fail(f"{command} stopped with status {process.returncode}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    with Upstream() as upstream, ExitStack() as servers:
        monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        for language, name, code in BLOCK.findall(page.read_text("utf-8")):
            if name:
                Path(name).write_text(code, "utf-8")
            elif language == "python":
                exec(compile(code, page.name, "exec"), vars(module))
            elif server := SERVER.fullmatch(code.replace("\\\n", "").strip()):
                servers.close()
                serve(server[0], int(server[1]), servers)
            elif language == "bash":
                shell(code)
            else:
                assert language == "text", f"this block would not be tested:\n{code}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
