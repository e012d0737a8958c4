import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stdnum import iban, luhn

from guardrail.checks import PersonalData
from guardrail.errors import MissingExtraError, UsageError
from tests.checks.support import guarded, shown, streamed
from tests.support import bot, user

CHECK = PersonalData()
PERSONAL = {
    "ana.ruiz+shop@mail.example.co.uk": "[email]",
    "josé@exämple.de": "[email]",
    "4111 1111 1111 1111": "[card number]",
    "4111-1111-1111-1111": "[card number]",
    "5555555555554444": "[card number]",
    "3782 822463 10005": "[card number]",
    "４１１１１１１１１１１１１１１１": "[card number]",
    "GB82 WEST 1234 5698 7654 32": "[IBAN]",
    "DE89370400440532013000": "[IBAN]",
    "536-90-4399": "[SSN]",
    "(415) 555-2671": "[phone number]",
    "415.555.2671": "[phone number]",
    "1-415-555-2671": "[phone number]",
    "+14155552671": "[phone number]",
    "+44 20 7946 0958": "[phone number]",
    "+44 (0)20 7946 0958": "[phone number]",
    "+33 6 12 34 56 78": "[phone number]",
}
HARMLESS = [
    "Your order number is 4155552671.",
    "Order #4111111111111111 has shipped.",
    "Order 112-4155552-6714321 is on its way.",
    "Tracking: 1Z999AA10123456784",
    "Invoice 536-90-4399 is due.",
    "It arrives on 2026-03-05 at 14:30, or on 05.03.2026.",
    "Call on 2026-03-05 10:15.",
    "Upgrade from 10.15.7 to v2.14.3, build 10.0.19045.2965.",
    "The host is 192.168.100.200, and pi is 3.1415926535.",
    "It cost $4155552671, or 4,155,552,671 in all.",
    "The timestamp is 1700000000.",
    "ISBN 978-0-306-40615-7",
    "The id is 550e8400-e29b-41d4-a716-446655440000.",
    "Run git clone git@example.com:team/app.git, then npm i react@18.2.0 and add logo@2x.png.",
    "The card 4111 1111 1111 1112 fails its checksum, and so does GB82 WEST 1234 5698 7654 33.",
    "No SSN is 000-12-3456 or 666-12-3456.",
    "Call 988, or 1-800-273-8255.",
]


@pytest.fixture(scope="module")
def redacting():
    with guarded(CHECK) as guard:
        yield guard


@pytest.mark.parametrize(("written", "mark"), PERSONAL.items())
def test_only_the_data_is_replaced(written, mark):
    for frame in ("{}", "It is {}.", "Use **{}**, please", '{{"value": "{}"}}', "| Ana | {} |", "见{}。", "({})"):
        assert shown(CHECK, frame.format(written)) == frame.format(mark)


@pytest.mark.parametrize("text", HARMLESS)
def test_other_numbers_pass(text):
    assert shown(CHECK, text) == text


def test_bare_digits_need_a_word_that_says_what_they_are():
    assert shown(CHECK, "We have 4155552671 or 536904399.") == "We have 4155552671 or 536904399."
    assert shown(CHECK, "Call 4155552671. Her SSN is 536904399.") == "Call [phone number]. Her SSN is [SSN]."


def test_a_number_is_found_beside_others():
    assert shown(CHECK, "4111 1111 1111 1111 12/28") == "[card number] 12/28"
    assert shown(CHECK, "415-555-2671 415-555-2672") == "[phone number] [phone number]"
    assert shown(CHECK, "415-555-2671/415-555-2672") == "[phone number]/[phone number]"


@given(st.sampled_from(["4", "51", "55", "6011"]), st.text("0123456789", min_size=14, max_size=14), st.integers(0, 9))
def test_a_card_is_redacted_exactly_if_its_checksum_holds(issuer, digits, last):
    number = (issuer + digits)[:15] + str(last)
    assert ("[card number]" in shown(CHECK, f"Pay with {number}.")) == luhn.is_valid(number)


@given(st.text("0123456789", min_size=18, max_size=18), st.sampled_from([iban.format, iban.compact]))
def test_any_valid_iban_is_redacted(account, layout):
    number = f"DE{iban.calc_check_digits('DE00' + account)}{account}"
    assert shown(CHECK, f"Send it to {layout(number)} from home.") == "Send it to [IBAN] from home."


@given(st.text() | st.text("0123456789 +-().@axDE\n٣²"))
def test_any_text_is_read(text):
    assert (result := shown(CHECK, text)) == text or "[" in result


def test_the_allow_list_matches_however_an_entry_is_written():
    check = PersonalData(allow=["Help@Shop.example", "@ours.example", "+1 415 555 2671", "4111111111111111"])
    kept = "help@shop.example, bo@ours.example, (415) 555-2671, 4111 1111 1111 1111"
    assert shown(check, kept) == kept
    assert shown(check, "x.help@shop.example bo@ours.example.org 415-555-2672") == "[email] [email] [phone number]"


def test_kinds_and_region():
    assert shown(PersonalData(kinds=["email"]), "a@b.org 415-555-2671") == "[email] 415-555-2671"
    assert shown(PersonalData(region="gb"), "Try 020 7946 0958.") == "Try [phone number]."


def test_input_is_redacted_only_if_asked_and_then_in_the_history_too():
    chat = [user("I'm ana@example.com"), bot("Noted."), user("Or bo@example.com")]
    seen = []
    for check in (CHECK, PersonalData(redact_input=True)):
        guarded(check).wrap(lambda messages: seen.append(messages) or "Fine.")(chat)
    assert seen == [chat, [user("I'm [email]"), bot("Noted."), user("Or [email]")]]
    assert chat[0] == user("I'm ana@example.com")


@given(
    st.lists(
        st.tuples(
            st.sampled_from([*PERSONAL, *HARMLESS, "word " * 70, "Call", "4155552671"]),
            st.sampled_from([" ", ". ", "\n", ", "]),
        ),
        max_size=8,
    ),
    st.integers(1, 40),
)
def test_a_stream_comes_out_as_the_whole_reply_does(redacting, parts, size):
    text = "".join(part + gap for part, gap in parts)
    assert "".join(streamed(redacting, text, size)) == shown(CHECK, text)


@pytest.mark.parametrize(
    "written", ["4111 1111 1111 1111", "GB82 WEST 1234 5698 7654 32", "+44 20 7946 0958", "a@b.org"]
)
def test_nothing_is_cut_where_a_long_sentence_is_released(redacting, written):
    for length in range(375, 402):
        lead = ("word " * 90)[:length] + " "
        assert (
            "".join(streamed(redacting, f"{lead}{written} and so on", 7)) == f"{lead}{shown(CHECK, written)} and so on"
        )


def test_the_stream_is_not_held(redacting):
    assert streamed(redacting, "Hello. Write to ana@example.com. Bye.") == ["Hello. ", "Write to [email]. ", "Bye."]


@pytest.mark.parametrize("unit", ["a", "a.", "a@", "@a.", "1", "1-", "(", "+", "a-", "_"])
def test_long_runs_that_make_a_pattern_backtrack_are_read(unit):
    text = unit * 50_000
    assert shown(CHECK, f"{text} or a@b.org") == f"{text} or [email]"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"kinds": ["emails"]}, "did you mean 'email'"),
        ({"kinds": []}, "kinds"),
        ({"allow": "a@b.org"}, "allow must be a list"),
        ({"allow": ["shop.example"]}, "@shop.example"),
        ({"region": "UK"}, "unknown region"),
        ({"redact_input": "no"}, "true or false"),
    ],
)
def test_a_wrong_option_is_named(options, named):
    with pytest.raises(UsageError, match=named):
        PersonalData(**options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "stdnum", None)
    with pytest.raises(MissingExtraError, match=r"\[checks\]"):
        PersonalData()
