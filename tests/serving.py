"""Run the server on loopback, in a thread."""

import threading
import time
from contextlib import contextmanager

from guardrail.server.app import create_app
from guardrail.server.options import read_options
from guardrail.server.running import Server, address_of, listen


@contextmanager
def serving(guard, *, port=0, **options):
    """Gives the address, without /v1. Keywords are the server's options."""
    ready = threading.Event()
    server = Server(create_app(guard, read_options(**options)), ready.set, grace=2)
    with listen("127.0.0.1", port) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            assert ready.wait(60), "the server did not start"
            yield address_of(listener)
        finally:
            server.should_exit = True
            thread.join(60)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
