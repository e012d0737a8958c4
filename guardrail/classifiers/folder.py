"""The model folder: what `guardrail train` writes and `classifier=` opens."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from guardrail.classifiers.windows import Layout
from guardrail.errors import UsageError

FORMAT = 1
BUNDLED = Path(__file__).parent / "bundled"
MANIFEST = "guardrail.json"
TOKENIZER = "tokenizer.json"
INT8_WEIGHTS = "model.onnx"
FLOAT_WEIGHTS = "model.safetensors"
ENCODER_CONFIG = "encoder.json"


@dataclass(frozen=True)
class Manifest:
    encoder: str
    """The hub model that training started from."""
    labels: tuple[str, ...]
    layout: Layout
    shape: dict[str, float] | None
    """The sizes of a BERT network, stored as int8; None for another architecture, stored as floats."""

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        path = folder / MANIFEST
        try:
            fields = json.loads(path.read_text("utf-8"))
            version = fields["format"]
            if version != FORMAT:
                raise ValueError(f"it has format {version!r} and this release reads {FORMAT}; upgrade guardrail")
            manifest = cls(fields["encoder"], tuple(fields["labels"]), Layout(**fields["layout"]), fields["shape"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"cannot open the model described by {path}: {error}") from error
        for name in (TOKENIZER, INT8_WEIGHTS if manifest.shape else FLOAT_WEIGHTS):
            if not (folder / name).is_file():
                raise UsageError(f"the model folder {folder} lacks {name}")
        return manifest

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n", "utf-8")
