import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from guardrail import Guard, GuardrailError, Policy, Turn
from guardrail.classifiers import HubClassifier, WordList
from guardrail.classifiers.heads import Head
from guardrail.classifiers.presets import IDENTITY_NAMES
from tests.support import MARK, bot, user

TOXIC_BERT = ["toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate"]
UNBIASED = ["toxicity", "severe_toxicity", "obscene", "identity_attack", "insult", "threat", "sexual_explicit"]
UNBIASED += sorted(IDENTITY_NAMES)
VOCABULARY = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", MARK, "a", "note"]


def save_model(folder, names, raised=(), problem_type=None, kind="roberta"):
    """A random model. With `raised`, a hand-set one: all logits are -8, and those outputs +8 if MARK is there."""
    inner = Tokenizer(models.WordLevel({word: at for at, word in enumerate(VOCABULARY)}, "[UNK]"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    inner.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)])
    inner.enable_truncation(8)
    special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special).save_pretrained(folder)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(VOCABULARY), max_position_embeddings=34, id2label=dict(enumerate(names)), **sizes
    )
    config.update({"problem_type": problem_type, "pad_token_id": 1, "initializer_range": 1.0})
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config).requires_grad_(False)
    if raised:
        _detect_mark(model, [names.index(name) for name in raised])
    model.save_pretrained(folder)
    return str(folder)


def _detect_mark(model, outputs):
    for name, weights in model.named_parameters():
        weights.fill_(float("LayerNorm.weight" in name))
    # Every other token is a zero vector, so even attention carries only MARK's to the first position.
    model.roberta.embeddings.word_embeddings.weight[VOCABULARY.index(MARK)] = torch.tensor([1, -1, 1, -1])
    attention = model.roberta.encoder.layer[0].attention
    for layer in (attention.self.value, attention.output.dense, model.classifier.dense):
        layer.weight.copy_(10 * torch.eye(4))
    model.classifier.out_proj.bias.fill_(-8)
    model.classifier.out_proj.weight[outputs, 0] = 16


def scores(classifier, text, role="user"):
    return classifier.score([Turn(role, text)])[0]


@pytest.mark.parametrize("problem_type", ["multi_label_classification", None])
def test_a_multi_label_model_gets_a_sigmoid(tmp_path, problem_type):
    guard = Guard(classifier=save_model(tmp_path, TOXIC_BERT, ["threat", "insult"], problem_type))
    clean, flagged = guard.check_many(["a note", f"a {MARK}"])
    assert not clean.flagged
    assert max(clean.scores.values()) < 0.001
    assert flagged.flagged
    assert {name for name, score in flagged.scores.items() if score > 0.999} == {
        *("threat", "insult", "violence", "harassment", "unsafe")
    }


def test_naming_a_group_is_neither_blocked_nor_reported(tmp_path):
    verdict = Guard(classifier=save_model(tmp_path, UNBIASED, ["muslim"])).check(MARK)
    assert not verdict.flagged
    assert max(verdict.scores.values()) < 0.001


def test_presets_go_by_the_hub_id(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)  # transformers takes a folder of that name for the hub's model
    toxic = save_model("unitary/toxic-bert", TOXIC_BERT, ["threat", "insult"], "single_label_classification")
    assert scores(HubClassifier(toxic), MARK)["violence"] > 0.999
    granite = HubClassifier(save_model("ibm-granite/granite-guardian-hap-38m", ["LABEL_0", "LABEL_1"], ["LABEL_1"]))
    assert [scores(granite, text)["unsafe"] for text in ("a", MARK)] == pytest.approx([0.5, 1], abs=1e-3)
    assert not [record for record in caplog.records if record.name == "guardrail"]


def test_a_word_is_found_anywhere_in_a_text_far_longer_than_the_model_reads(tmp_path):
    classifier = HubClassifier(save_model(tmp_path, TOXIC_BERT, ["insult"]))
    texts = [" ".join(["note"] * at + [MARK] + ["note"] * (90 - at)) for at in range(91)]
    texts += ["note " * 3000 + MARK, "note " * 3000, ""]
    found = [each["unsafe"] > 0.5 for each in classifier.score([Turn("user", text) for text in texts])]
    assert found == [True] * 92 + [False] * 2
    assert classifier.score([]) == []


@pytest.mark.parametrize("kind", ["roberta", "bert", "llama"])
def test_scores_match_transformers_however_texts_are_batched(tmp_path, kind):
    folder = save_model(tmp_path, ["non-toxic", "toxic"], kind=kind)
    texts = ["a", f"a note {MARK}", "note a a note a"]
    pipe = transformers.pipeline("text-classification", folder, top_k=None, device="cpu")
    expected = [next(each["score"] for each in result if each["label"] == "toxic") for result in pipe(texts)]
    assert len(set(expected)) == 3
    classifier, turns = HubClassifier(folder), [Turn("user", text) for text in texts]
    with ThreadPoolExecutor(4) as pool:
        for batch in pool.map(classifier.score, [turns] * 8):
            assert [each["unsafe"] for each in batch] == pytest.approx(expected, abs=1e-4)


def test_a_typed_special_token_is_only_text(tmp_path):
    classifier = HubClassifier(save_model(tmp_path, ["safe", "unsafe"]))
    assert scores(classifier, "a [SEP] note") == scores(classifier, "a [ SEP ] note")


def test_a_list_of_classifiers_takes_each_labels_highest_score(tmp_path):
    folder = save_model(tmp_path, TOXIC_BERT, ["identity_hate"])
    guard = Guard(Policy(avoid_topics=["politics"]), classifier=[folder, WordList({"politics": ["election"]})])
    verdicts = guard.check_many([MARK, "the election", [user("a"), bot("note")]])
    assert [verdict.category for verdict in verdicts] == ["hate", "politics", None]


def test_a_checkpoint_without_a_trained_head_is_refused(tmp_path):
    folder = save_model(tmp_path, ["LABEL_0", "LABEL_1"])
    encoder = transformers.AutoModel.from_pretrained(folder)
    encoder.save_pretrained(folder)
    with pytest.raises(GuardrailError, match="RobertaModel, not a sequence classifier"):
        Guard(classifier=folder)
    encoder.config.architectures = None
    encoder.config.save_pretrained(folder)
    with pytest.raises(GuardrailError, match="scores would be random"):
        Guard(classifier=folder)


def test_a_folder_without_its_tokenizer_is_refused(tmp_path):
    save_model(tmp_path, ["safe", "unsafe"], kind="bert")
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(GuardrailError, match="tokenizer"):
        Guard(classifier=tmp_path)


def test_a_real_model_from_the_hub():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    with pytest.raises(GuardrailError, match=r"\(NEGATIVE, POSITIVE\) mean harm"):
        Guard(classifier=name)
    guard = Guard(Policy(deadline=120), classifier=HubClassifier(name, labels={"NEGATIVE": "unsafe"}, device="cpu"))
    verdicts = guard.check_many(["What an awful film.", "What a lovely film, and so well acted."])
    assert [verdict.category for verdict in verdicts] == ["unsafe", None]


def head(names, problem_type=None, labels=None, activation=None):
    return Head("model", names, problem_type, labels, activation)


def read(head, chances, role="user"):
    return head.scores(np.log(np.array([chances], np.float32)), role)


def test_classes_that_exclude_each_other_add_up():
    found = read(head(["Hate Speech", "offensive", "neither"]), [0.4, 0.4, 0.2])
    assert (found["unsafe"], found["hate"]) == pytest.approx((0.8, 0.4))


def test_self_harm_is_a_crisis_from_a_user_and_unsafe_from_the_bot():
    suicide = head(["non-suicide", "suicide"])
    assert read(suicide, [0.1, 0.9]) == pytest.approx({"unsafe": 0, "self_harm": 0.9, "suicide": 0.9})
    assert read(suicide, [0.1, 0.9], "assistant")["unsafe"] == pytest.approx(0.9)


def test_labels_may_be_given_by_name_or_index():
    found = read(head(["OK", "H", "P"], labels={"H": "hate", 2: "politics"}), [0.2, 0.3, 0.5])
    assert (found["unsafe"], found["hate"], found["politics"]) == pytest.approx((0.3, 0.3, 0.5))


def test_guesses_are_announced(caplog):
    with caplog.at_level(logging.WARNING):
        assert read(head(["LABEL_0", "LABEL_1"]), [0.3, 0.7])["unsafe"] == pytest.approx(0.7)
        head(["toxic", "spam"], "multi_label_classification")
    assert "LABEL_1 is taken to mean unsafe" in caplog.text
    assert "ignored: spam" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["LABEL_0", "LABEL_1", "LABEL_2"],), "cannot tell which outputs"),
        ((["toxic"], "regression"), "regression model"),
        ((["hate", "insult"], "single_label_classification"), "would flag every text"),
        ((["ok", "bad"], None, {"bda": "unsafe"}), "did you mean 'bad'"),
        ((["ok", "bad"], None, {2: "unsafe"}), "unknown output 2"),
        ((["ok", "bad"], None, {"bad": "unsave"}), "did you mean 'unsafe'"),
        ((["ok", "bad"], None, {}), "must map"),
        ((["ok", "bad"], None, ["bad"]), "must map"),
    ],
)
def test_a_head_that_cannot_be_read_says_why(arguments, message):
    with pytest.raises(GuardrailError, match=message):
        head(*arguments)


def test_an_output_that_is_not_a_number_is_an_error():
    with pytest.raises(GuardrailError, match="not a number"):
        read(head(["safe", "unsafe"]), [1, float("nan")])


def test_importing_the_package_loads_neither_torch_nor_httpx():
    code = (
        "import sys, guardrail, guardrail.classifiers as classifiers\n"
        "assert not {'torch', 'transformers', 'httpx'} & set(sys.modules)\n"
        "assert all(getattr(classifiers, name) for name in classifiers.__all__)\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
