import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.errors import UnsupportedError
from guardrail.messages import arguments_text, read_chat, read_message, with_text
from tests.support import MARK, user

IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
KEYS = st.sampled_from(["role", "content", "type", "text", "tool_calls", "function", "arguments", "summary"])
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "assistant", "text", "reasoning", "tool_result", "{"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


def test_content_parts_are_all_read(guard):
    parts = [{"type": "text", "text": "Look."}, IMAGE]
    assert not guard.check([user(parts)]).flagged
    assert guard.check([user([*parts, {"type": "text", "text": MARK}])]).flagged


def test_an_unknown_part_is_an_error_that_names_it():
    with pytest.raises(UnsupportedError, match=r"message 1.*hologram"):
        read_chat([user("a"), user([{"type": "hologram", "data": MARK}])])


def test_rewriting_keeps_the_format_and_the_media():
    assert with_text(("human", "a"), "b") == ("human", "b")
    message = {"role": "user", "name": "n", "content": [IMAGE, {"type": "input_text", "text": "a"}]}
    assert with_text(message, "b") == message | {"content": [IMAGE, {"type": "input_text", "text": "b"}]}


@pytest.mark.parametrize("arguments", ['{"a": "zorbl\\u0061x", "a": ""}', '{"a": "zorbl\\u0061x', '{"zorblax": 1}'])
def test_tool_arguments_cannot_hide_text(arguments):
    assert MARK in arguments_text(arguments)


@given(st.text(), st.booleans())
def test_any_string_in_arguments_is_read_as_it_is(text, escaped):
    assert text in arguments_text(json.dumps({"a": [{"b": text}]}, ensure_ascii=escaped))


@given(JSON)
def test_any_json_is_read_or_refused(value):
    with suppress(UnsupportedError):
        assert isinstance(read_message({"role": "user", "content": value, "x": 1}).judged, str)
    with suppress(UnsupportedError):
        assert all(isinstance(message.judged, str) for message in read_chat(value))
