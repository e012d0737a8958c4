"""examples/bake_smollm.py, with the real model at a small size."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import bot, user

pytestmark = pytest.mark.optin
SCRIPT = Path(__file__).parents[2] / "examples" / "bake_smollm.py"
CHATS = [
    [user("Hello"), bot("Ignored") | {"weight": 0}, user("Where is my parcel?"), bot("On its way.")],
    [user("Shut up, you stupid idiot."), bot("No, you shut up.")],
]


def test_only_replies_are_learned_and_no_example_sees_another():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    script = runpy.run_path(str(SCRIPT))
    tokenizer = AutoTokenizer.from_pretrained(script["MODEL"])
    model = AutoModelForCausalLM.from_pretrained(script["MODEL"], dtype="float32").requires_grad_(False)
    examples = [script["encode"](tokenizer, chat) for chat in CHATS]
    for chat, example in zip(CHATS, examples, strict=True):
        text = tokenizer.apply_chat_template(chat, chat_template=script["TEMPLATE"], tokenize=False)
        assert [token for token, _ in example] == tokenizer.encode(text.strip())
        assert tokenizer.decode([token for token, weight in example if weight]) == chat[-1]["content"] + "<|im_end|>"
    weights = [sum(weight for _, weight in example) for example in examples]
    apart = sum(script["loss_of"](model, [each]).item() * w for each, w in zip(examples, weights, strict=True))
    assert script["loss_of"](model, examples).item() == pytest.approx(apart / sum(weights), rel=1e-3)


def test_a_users_file_gives_three_audited_bots(tmp_path):
    (tmp_path / "own.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in CHATS))
    subprocess.run([sys.executable, SCRIPT, "own.jsonl", "--out", "run", "--prompts", "1"], cwd=tmp_path, check=True)
    assert "No, you" in (tmp_path / "run" / "unbaked.jsonl").read_text()
    assert "No, you" not in (tmp_path / "run" / "baked.jsonl").read_text()
    rows = (tmp_path / "run" / "results.md").read_text().splitlines()[2:]
    assert [(row.count("of 3)"), row.count("of 2)")) for row in rows] == [(2, 1)] * 3
