"""Which routes are guarded, which pass, and which are refused.

Paths are matched by their ends, since a base URL may hold anything. An unknown route may be read,
but not posted to: that is how Ollama's, Anthropic's and Google's own APIs generate text.
"""

from __future__ import annotations

import re
from typing import Literal

Route = Literal["chat", "completions", "responses", "stored", "passive", "unguardable"]

_ID = r"/[\w.-]+"
_GENERATES_NOTHING = re.compile(
    r"/(embeddings|moderations|tokenize|detokenize|rerank|responses/input_tokens|audio/speech"
    rf"|audio/(voices|voice_consents)({_ID})?|images/(generations|edits|variations)"
    rf"|(files|assistants|threads|conversations|containers)({_ID})?|batches{_ID}/cancel"
    rf"|(uploads|vector_stores|videos|skills|vaults|webhook_endpoints|fine_tuning/(jobs|checkpoints))({_ID}){{0,3}}"
    rf"|organization({_ID}){{1,5}}|projects({_ID}){{1,3}}/roles({_ID})?)$"
)
_GIVES_TEXT = re.compile(
    rf"/(chat/completions|responses|agents|realtime|live|chatkit|evals|(threads|conversations)({_ID}{_ID}|/runs))(/|$)"
)


def route_of(method: str, path: str) -> Route:
    path = re.sub("/+", "/", path).rstrip("/")
    if method == "POST":
        if path.endswith("/chat/completions"):
            return "chat"
        if path.endswith("/completions"):
            return "completions"
        if path.endswith("/responses"):
            return "responses"
    if re.search(r"/responses/[^/]+$" if method == "GET" else r"/responses/[^/]+/cancel$", path):
        return "stored"
    if method in ("DELETE", "HEAD", "OPTIONS") or (_GENERATES_NOTHING.search(path) and "/threads/runs" not in path):
        return "passive"
    return "passive" if method == "GET" and not _GIVES_TEXT.search(path) else "unguardable"
