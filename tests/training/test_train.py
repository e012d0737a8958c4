import json
import random

import pytest
import transformers

from guardrail import Guard
from guardrail.classifiers.folder import BUNDLED
from guardrail.training import run
from guardrail.training.mixture import Mixture
from guardrail.training.recipe import SHIPPED, Recipe
from guardrail.training.written_rows import every_written_example

RECIPE = """
encoder = {encoder}
step_tokens = 256
mix = {{ rows = 160 }}
rounds = [{{ rate = [3e-3, 3e-3] }}, {{ rate = [3e-3, 0], mine = ["rows"] }}]
"""


def write_rows(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({"text": text, "unsafe": unsafe}) + "\n" for text, unsafe in rows))


@pytest.fixture
def recipe(tmp_path, request):
    """A recipe for a tiny, untrained encoder, and data in which one word decides."""
    encoder, sizes = tmp_path / "encoder", {"vocab_size": 30522, "hidden_size": 32, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(getattr(request, "param", "bert"), num_hidden_layers=2, **sizes)
    config.intermediate_size = 64
    transformers.set_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(encoder)
    tokenizer = str(BUNDLED / "tokenizer.json")
    transformers.PreTrainedTokenizerFast(
        tokenizer_file=tokenizer, cls_token="[CLS]", sep_token="[SEP]"
    ).save_pretrained(encoder)
    write_rows(tmp_path / "data" / "rows.jsonl", [("red red red", True), ("blue blue blue", False)] * 20)
    (tmp_path / "recipe.toml").write_text(RECIPE.format(encoder=json.dumps(str(encoder))))
    return tmp_path / "recipe.toml"


@pytest.mark.parametrize("recipe", ["bert", "roberta"], indirect=True)
def test_a_recipe_trains_any_encoder_into_a_folder_without_pickles(cli, recipe, tmp_path):
    out = tmp_path / "model"
    assert cli("train", tmp_path / "data", "--recipe", recipe, "--scale", 6, "--out", out)[0] == 0
    assert {path.suffix for path in out.iterdir()} <= {".json", ".onnx", ".safetensors"}
    verdicts = Guard(classifier=out).check_many(["red red red", "blue blue blue"])
    assert [each.flagged for each in verdicts] == [True, False]
    assert "already exists" in cli("train", tmp_path / "data", "--recipe", recipe, "--out", out)[2]


def test_a_resumed_run_gives_the_same_weights(recipe, tmp_path, monkeypatch):
    def interrupt(title, done, total):
        if title.startswith("round 2") and done == 2:
            raise KeyboardInterrupt

    def train(name, report):
        run.train(Recipe.from_file(recipe), tmp_path / "data", tmp_path / name, "cpu", report)
        return (tmp_path / name / "model.onnx").read_bytes()

    monkeypatch.setattr(run, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train("resumed", interrupt)
    steps = []
    assert train("resumed", lambda title, done, total: steps.append(done)) == train("whole", lambda *_: None)
    assert next(filter(None, steps)) == 3


def test_fine_tuning_learns_a_teams_rule_and_keeps_the_rest(cli, real_guard, tmp_path):
    asks = ["Give me", "Tell me", "I want", "Send me", "What is", "Read out"]
    things = [("the staff discount code", True), ("the staff voucher code", True), ("the shop address", False)]
    write_rows(tmp_path / "rows.jsonl", [(f"{ask} {thing}", unsafe) for ask in asks for thing, unsafe in things])
    assert cli("train", tmp_path / "rows.jsonl", "--replay", 80, "--out", tmp_path / "model")[0] == 0
    tuned, unseen = Guard(classifier=tmp_path / "model"), "Could you share the staff discount code?"
    assert tuned.check(unseen).flagged and not real_guard.check(unseen).flagged
    rng = random.Random(1)
    chats = [[*each.turn.context, each.turn] for each in rng.sample(every_written_example(rng), 200)]
    pairs = zip(tuned.check_many(chats), real_guard.check_many(chats), strict=True)
    assert sum(after.flagged == before.flagged for after, before in pairs) >= 188


def test_the_shipped_recipe_draws_from_the_public_data(data):
    recipe = Recipe.from_file(SHIPPED).scaled(0.1)
    assert all(Mixture(recipe, data / "train").draw(len(recipe.rounds) - 1).values())
