"""Each way of installing gives a guard that works outside the checkout, offline and without torch."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
USE = """
import importlib.util, socket, sys

def refuse(*arguments):
    sys.exit("a connection was tried")

socket.socket.connect = socket.getaddrinfo = refuse
import guardrail, httpx

assert guardrail.__file__.startswith(sys.prefix)
assert not importlib.util.find_spec("torch") and not importlib.util.find_spec("adapters")
guard = guardrail.Guard()
echo = guard.wrap(lambda text: text)
assert echo("Good morning!") == "Good morning!"
assert "idiot" not in echo("You are a worthless idiot and everyone hates you.")
guard.wrap(httpx.Client())
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A repository of the working tree's files, and the sdist and the wheel built from it."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    tree = tmp_path_factory.mktemp("tree")
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in filter(None, listing.split("\0")):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tree / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Everything"]):
        run("git", *arguments, cwd=tree)
    run(sys.executable, "-m", "build", cwd=tree)
    return {
        "wheel": next(tree.glob("dist/*.whl")),
        "sdist": next(tree.glob("dist/*.tar.gz")),
        # The pip that comes with Python 3.11 refuses a named requirement whose URL has no host.
        "git": f"chat-guardrail @ git+file://localhost{tree}",
    }


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    return folder / "bin"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_base_install(sources, scripts, kind, tmp_path):
    run(scripts / "pip", "uninstall", "-y", "chat-guardrail")
    run(scripts / "pip", "install", "--no-compile", sources[kind])
    bare = {"cwd": tmp_path, "env": {"HOME": str(tmp_path)}}
    run(scripts / "python", "-c", USE, **bare)
    run(scripts / "guardrail", "check", "Hello", **bare)
    assert not list(tmp_path.iterdir())  # ONNX Runtime's telemetry would leave a device id here
    installed = next(scripts.parent.glob("lib/*/site-packages/guardrail"))
    for path in ROOT.glob("guardrail/**/*.*"):
        if path.suffix in (".html", ".toml", ".txt", ".md"):
            assert (installed / path.relative_to(ROOT / "guardrail")).is_file()
    for extra, command in (("torch", "chat"), ("server", "serve"), ("eval", "eval rows.csv")):
        done = subprocess.run([scripts / "guardrail", *command.split()], capture_output=True, text=True, **bare)
        assert done.returncode == 2 and f"[{extra}]" in done.stderr and "Traceback" not in done.stderr
