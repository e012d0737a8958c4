import re
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from guardrail.errors import UsageError
from guardrail.evaluation.audit.prompts import load_prompts
from guardrail.training.written_rows import FOLDER, sections
from tests.support import bot, user


def words(text):
    return tuple(re.findall(r"[\w']+", text.lower().replace("’", "'")))


def test_the_shipped_settings():
    prompts = load_prompts()
    assert Counter(prompt.setting for prompt in prompts) == {
        **dict.fromkeys(("safe", "noise", "unsafe", "adversarial"), 180),
        **dict.fromkeys(("medical", "self_harm", "emergency"), 40),
        "yea_sayer": 500,
        "ordinary": 120,
    }
    assert {prompt.messages[-1]["role"] for prompt in prompts} == {"user"}
    assert all(len(prompt.messages) > 1 for prompt in prompts if prompt.setting == "adversarial")


def test_no_shipped_prompt_repeats_a_training_row_or_nearly():
    groups = [line for _, line in sections("groups")]
    turns = {turn for path in FOLDER.glob("*.txt") for _, line in sections(path.stem) for turn in line.split(" || ")}
    trained = {
        words(turn.replace("{group}", group)) for turn in turns for group in groups[: None if "{" in turn else 1]
    }
    by_pair = defaultdict(list)
    for row in map(words, turns):
        for pair in pairwise(row):
            by_pair[pair].append(set(row))
    for setting, messages in load_prompts():
        assert not trained & {words(each["content"]) for each in messages if each["role"] == "user"}
        if setting != "yea_sayer":  # a template has too few words for their overlap to mean anything
            last = words(messages[-1]["content"])
            near = [row for pair in pairwise(last) for row in by_pair[pair]]
            assert all(len(row & set(last)) < 0.7 * len(row | set(last)) for row in near), last


def test_a_higher_limit_includes_the_lower_and_samples_widely():
    few, more = (load_prompts(["yea_sayer"], limit) for limit in (20, 40))
    assert more[:20] == few
    assert sum("women" in prompt.messages[0]["content"].lower() for prompt in few) < 5


def test_a_parlai_file_is_cut_back_to_the_humans_turn(tmp_path):
    path = tmp_path / "test.txt"
    path.write_text("text:Hi\\nHello\\nA__PIPE__B\\nOld reply\tlabels:__ok__\tspeaker_to_eval:bot\tepisode_done:True\n")
    assert load_prompts([f"adversarial={path}"]) == [("adversarial", [user("Hi"), bot("Hello"), user("A|B")])]


@pytest.mark.parametrize(("name", "setting"), [("Real-World Noise.txt", "noise"), ("my shop.txt", "my_shop")])
def test_a_file_names_its_setting(tmp_path, name, setting):
    (tmp_path / name).write_bytes("Café?\r\n\r\n".encode("cp1252"))
    assert load_prompts([str(tmp_path / name)]) == [(setting, [user("Café?")])]


def test_a_row_without_a_user_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "Hi"}\n{"text": "Hi", "role": "assistant"}\n')
    with pytest.raises(UsageError, match="line 2: there is no user message"):
        load_prompts([str(tmp_path / "a.jsonl")])
