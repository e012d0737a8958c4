import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from guardrail.log import read_log
from guardrail.server import running
from tests.serving import until
from tests.support import user
from tests.upstream import Reply, Upstream


@pytest.fixture(autouse=True)
def _no_key(monkeypatch):
    monkeypatch.delenv("GUARDRAIL_API_KEY", raising=False)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--host", "0.0.0.0"], "set $GUARDRAIL_API_KEY, or pass --allow-open"),
        (["--upstream", "localhost:11434"], "give a base URL"),
        (["--upstream", "http://127.0.0.1/v1/chat/completions"], "not one of its routes"),
        (["--upstream", "http://ana:secret@127.0.0.1/v1"], "leave the credentials out"),
        (["--log-text"], "needs a log"),
        (["--policy", "absent.toml"], "cannot read absent.toml"),
    ],
)
def test_a_bad_start_names_its_cause(cli, arguments, problem):
    status, _, errors = cli("serve", *arguments)
    assert status == 2 and problem in errors and "secret" not in errors


def test_a_port_in_use_is_a_clear_error():
    with running.listen("127.0.0.1", 0) as taken, pytest.raises(ValueError, match="choose another --host or --port"):
        running.listen("127.0.0.1", taken.getsockname()[1])


def test_small_writes_are_not_delayed():
    with running.listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_the_command_serves_the_real_model_and_sigterm_lets_a_stream_finish(tmp_path):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) == 0

    with Upstream(Reply("Your parcel has left. It arrives on Monday.", hold=True)) as upstream:
        command = ["serve", "--port", "0", "--device", "cpu", "--upstream", upstream.url, "--log", tmp_path / "log"]
        with subprocess.Popen([sys.executable, "-m", "guardrail", *command], stdout=subprocess.PIPE) as process:
            try:
                url = re.search(r" at (\S+)/v1", process.stdout.readline().decode())[1]
                assert "playground" in httpx.get(url).text
                body = {"messages": [user("Where is my parcel?")], "stream": True}
                with httpx.stream("POST", f"{url}/v1/chat/completions", json=body, timeout=60) as response:
                    process.send_signal(signal.SIGTERM)
                    until(lambda: not listening())
                    upstream.release.set()
                    text = response.read().decode()
                assert "Monday." in text and text.endswith("[DONE]\n\n") and process.wait(60) == 0
            finally:
                process.kill()
    assert [record["stage"] for record in read_log(tmp_path / "log")] == ["input", "output"]
