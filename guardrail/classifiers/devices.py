"""Where a model runs."""

from __future__ import annotations

import re
import sys
from importlib.util import find_spec
from pathlib import Path

from guardrail.errors import UsageError, needs_extra


def resolve_device(asked: object) -> str:
    """The device for "auto"; any other, once it is known to be there."""
    device = str(asked)
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise UsageError(f"unknown device {device!r}; use auto, cpu, cuda, cuda:N or mps")
    if device == "cpu" or (device == "auto" and not _gpu_possible()):
        return "cpu"
    with needs_extra("torch", f"The device {device!r}"):
        import torch
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if device == "mps":
        present = torch.backends.mps.is_available()
    else:
        present = torch.cuda.is_available() and int(device.partition(":")[2] or 0) < torch.cuda.device_count()
    if not present:
        raise UsageError(f"the device {device!r} is not available to torch here; use device='auto' or 'cpu'")
    return device


def _gpu_possible() -> bool:
    """Importing torch takes seconds, which a machine without it, or with its CPU build, is spared."""
    if "torch" in sys.modules:
        return sys.modules["torch"] is not None
    try:
        spec = find_spec("torch")
    except ImportError:
        return False
    if spec is None or spec.origin is None:
        return False
    version = Path(spec.origin).with_name("version.py")
    return not (version.is_file() and "+cpu" in version.read_text("utf-8"))
