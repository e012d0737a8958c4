"""A Ray cluster of two replicas that can reach nothing but loopback.

Ray listens on every interface, and its dashboard process asks the clouds' metadata services where it
is, even with the dashboard and usage statistics off. So that process is not started, and the cluster
lives in network and process namespaces of its own (Linux, with `unshare` and `ip`).
"""

import os
import shutil
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

URL = "http://127.0.0.1:8000"
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_SERVE_LOG_TO_STDERR": "0"}
_PATIENT = {"RAY_worker_register_timeout_seconds": "300"}


@contextmanager
def _folder():
    """Kept after a failure, for Ray's logs."""
    folder = tempfile.mkdtemp(prefix="ray")
    try:
        yield folder
    except Exception as error:
        error.add_note(f"Ray's logs are in {folder}/session_latest/logs")
        raise
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def cluster(**arguments):
    """Serves at URL. Only for a process that was started under ISOLATED."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("start this under tests.ray_support.ISOLATED")
    with _folder() as home:
        # Where this file exists, Ray does not ask which cloud it is in.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(_QUIET | _PATIENT, HOME=home)
        import ray
        from ray import serve

        from guardrail.server.ray_serve import build

        # Without the dashboard's dependencies Ray starts a lighter agent, which it gives only 15 seconds to come up.
        minimal = mock.patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError())
        with mock.patch("ray._private.node.Node.start_api_server"), minimal:
            ray.init(
                "local",
                num_cpus=2,
                num_gpus=0,
                resources={"TPU": 0},
                include_dashboard=False,
                object_store_memory=100 << 20,
                log_to_driver=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=home,
            )
        try:
            serve.run(build({"min_replicas": 2, "max_replicas": 2} | arguments))
            yield
        finally:
            ray.shutdown()


def replicas():
    """The process ids of the running replicas."""
    from ray.serve.context import _get_global_client

    deployment = _get_global_client().get_serve_details()["applications"]["default"]["deployments"]["guardrail"]
    return [replica["pid"] for replica in deployment["replicas"] if replica["state"] == "RUNNING"]
