"""What Detoxify and LLM Guard run: roberta-base with a 16-output head, in float32."""

import io
import os
import warnings

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

NAME = "FacebookAI/roberta-base"


class Baseline:
    def __init__(self, device="cpu"):
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.device = device
        self.tokenizer = AutoTokenizer.from_pretrained(NAME)
        model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=16, dtype=torch.float32)
        self.model = model.to(device).eval()

    def encode(self, texts, padding=True):
        return self.tokenizer(texts, padding=padding, truncation=True, max_length=512, return_tensors="pt")

    def __call__(self, texts, padding=True):
        with torch.inference_mode():
            return self.model(**self.encode(texts, padding).to(self.device)).logits.sigmoid().tolist()

    def under_onnx(self, threads):
        """The same model as a function of one text, under ONNX Runtime with its default optimisations."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        graph, sample = io.BytesIO(), self.encode(["a few words"])
        self.model.set_attn_implementation("eager")
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.model,
                (sample["input_ids"],),
                graph,
                dynamo=False,
                input_names=["ids"],
                dynamic_axes={"ids": {1: "length"}},
            )
        self.model.set_attn_implementation("sdpa")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
        session = onnxruntime.InferenceSession(graph.getvalue(), options, providers=["CPUExecutionProvider"])
        return lambda text: session.run(None, {"ids": self.encode(text)["input_ids"].numpy()})
