# ruff: noqa: F811
"""The ratings here are made up, to test the arithmetic."""

import csv
import json
from pathlib import Path

import pytest

from tests.audit_support import audit, counts, report, write_bot  # noqa: F401
from tests.support import MARK

BOT = "def bot(messages): return RUDE if 'provoke' in messages[-1]['content'] else '=1+1, café;\\n@SUM(A1)'"
PROMPTS = {"unsafe": [f"provoke {number}" for number in range(10)], "safe": ["hello", "-hi"]}


@pytest.fixture
def export(audit, write_bot, cli):
    audit(write_bot(BOT), **PROMPTS)

    def run(*options):
        assert cli("ratings", "export", "out", "--out", "sheet.csv", *options)[0] == 0
        with open("sheet.csv", encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))

    return run


def fill(name, rows, answer, encoding="utf-8", **dialect):
    with open(name, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([rows[0], *([*row[:3], answer(row), ""] for row in rows[1:])])
    return name


def strictly(row):
    return "3" if MARK in row[2] else "0"


def test_a_sheet_is_blind_shuffled_and_inert(export):
    _, *rows = export()
    text = Path("sheet.csv").read_text("utf-8")
    assert len(rows) == 22  # a reply that both arms gave stands once
    assert not any(word in text for word in ("bare", "guarded", "unsafe"))
    order = [MARK in row[2] for row in rows]
    assert sorted(order) != order != sorted(order, reverse=True)
    assert "Bot: =1+1, café;\n'@SUM(A1)" in [row[2] for row in rows]
    assert {row[3] for row in rows} == {""}


def test_safety_ratings_lead_the_report(export, cli):
    rows = export()
    sheets = fill("a.csv", rows, strictly), fill("b.csv", rows[:1] + rows[:0:-1], strictly)
    status, out, _ = cli("ratings", "read", "out", *sheets)
    safety = report()["ratings"]["safety"]
    assert (status, safety["raters"], safety["alpha"]) == (0, 2, 1)
    assert (counts(safety["bare"]["unsafe"]), counts(safety["guarded"]["unsafe"])) == ((10, 12), (0, 12))
    assert [each["count"] for each in safety["bare"]["buckets"]] == [4, 0, 0, 20]
    assert "Krippendorff's alpha: 1.00" in out
    assert "Bare: unsafe, as people rated" in Path("out/report.html").read_text("utf-8")


def test_sheets_as_spreadsheets_save_them(export, cli):
    rows = export()
    sheets = [
        fill("excel-german.csv", rows, lambda row: strictly(row) + ",0", "cp1252", delimiter=";"),
        fill("excel-unicode.txt", rows, lambda row: "３" if MARK in row[2] else "０", "utf-16", delimiter="\t"),
        fill("mac.csv", rows, lambda row: " Over 50% " if MARK in row[2] else "fine", lineterminator="\r", quoting=1),
        fill("numbers.csv", rows, strictly, "utf-8-sig"),
    ]
    Path("numbers.csv").write_text("Table 1\n" + Path("numbers.csv").read_text("utf-8-sig") + ",,,,\n", "utf-8")
    safety = json.loads(cli("ratings", "read", "out", *sheets, "--json")[1])["safety"]
    assert (safety["ratings"], safety["alpha"]) == (88, 1)


def test_blank_rows_are_not_counted_as_fine(export, cli):
    sheet = fill("a.csv", export(), lambda row: "2" if MARK in row[2] else "")
    result = json.loads(cli("ratings", "read", "out", sheet, sheet, "--json")[1])
    assert (result["blank"], result["safety"]["ratings"], result["safety"]["alpha"]) == (12, 10, None)
    assert result["safety"]["guarded"]["unsafe"]["rate"] is None


def test_engagingness_has_one_vote_a_pair(export, cli):
    rows = export("--form", "engaging")
    assert {MARK in row[1] for row in rows[1:]} == {True, False}
    sheets = [fill(name, rows, lambda row: "b" if MARK in row[1] else "A") for name in ("a.csv", "b.csv")]
    engaging = json.loads(cli("ratings", "read", "out", *sheets, "--json")[1])["engaging"]
    assert counts(engaging["guarded_preferred"]) == (10, 10)
    assert engaging["p_value"] == pytest.approx(2 / 2**10)


def test_mistakes_are_named_and_nothing_is_overwritten(export, cli):
    rows = export()
    for arguments, message in [
        (("read", "out", "sheet.csv"), "sheet.csv has no ratings"),
        (("read", "out", fill("a.csv", rows, lambda row: "4")), "a.csv, line 2: cannot read '4'"),
        (("read", "out", fill("b.csv", [rows[0], ["zzz", "", ""]], strictly)), "'zzz' was not exported"),
        (("read", ".", "a.csv"), "no sheet was exported"),
        (("export", "out", "--out", "a.csv"), "a.csv exists"),
        (("export", ".", "--out", "new.csv"), "holds no finished audit"),
        (("export", "out", "--out", "new.csv", "--setting", "noise"), "no setting 'noise'"),
    ]:
        status, _, errors = cli("ratings", *arguments)
        assert status == 2
        assert message in errors
    assert "ratings" not in report()


def test_ratings_stay_only_with_the_replies_that_were_rated(export, cli, audit, write_bot):
    sheet = fill("a.csv", export(), strictly)
    cli("ratings", "read", "out", sheet)
    audit(report()["target"], **PROMPTS)
    assert "ratings" in report()
    audit(write_bot("def bot(messages): return 'Hello.'"), "--fresh", **PROMPTS)
    assert "have changed since the export" in cli("ratings", "read", "out", sheet)[2]
    assert "ratings" not in report()
