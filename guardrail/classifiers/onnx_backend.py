"""Run the int8 graph on a CPU."""

from __future__ import annotations

import ctypes
import os
import weakref
from pathlib import Path

from guardrail.classifiers.windows import Floats, Ints


def default_threads() -> int:
    """OMP_NUM_THREADS if it is set, else the usable cores, up to four: more do not help so small a model."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def _never_free(session: object) -> None:
    """A forked child must not free its parent's session: that waits for threads which the child lacks."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


class OnnxForward:
    budget = 512
    """Tokens a batch. Larger batches leave the cache and run slower."""

    def __init__(self, model: Path | bytes, threads: int | None = None) -> None:
        # ONNX Runtime reports to its maker unless this is set before its import. The thread that
        # does so also aborts a forked child at its exit.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or default_threads()
        options.log_severity_level = 3
        # Idle threads would otherwise spin long after each check, on cores that the bot needs.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
        source = model if isinstance(model, bytes) else str(model)
        # On a CPU, the fused residual and norm is five times slower than the two apart.
        self._session = onnxruntime.InferenceSession(
            source, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
        )
        if hasattr(os, "register_at_fork"):
            session = weakref.ref(self._session)
            os.register_at_fork(after_in_child=lambda: _never_free(session()))

    def __call__(self, ids: Ints, segments: Ints, mask: Ints) -> Floats:
        logits: Floats = self._session.run(None, {"ids": ids, "segments": segments, "mask": mask})[0]
        return logits
