"""A table is written as names with their column ids: "id:1 mail:2"."""

import pytest

from drift.config import TableSettings
from drift.config.column_names import NamePattern
from drift.source.exclusions import Hints
from drift.source.sqlserver.selection import select
from tests.source.test_selection import names, table

# As written, a column; whether it matches
MATCHES = [
    ("*Email*", "customer_email_2", True),
    ("Email*", "CustomerEmail", False),
    ("a?", "ab", True),
    ("a?", "a", False),
    ("[a?]", "ab", False),
    ("[a?]", "A?", True),
    ("[a*]*", "a*b", True),
    ("[a*]*", "ab", False),
    ("a.b*", "a.bc", True),
    ("a.b*", "axbc", False),
    ("a[1]", "a[1]", True),
    ("a[1]", "a1", False),
    ("[a]]b]?", "a]bc", True),
]


@pytest.mark.parametrize(("written", "column", "expected"), MATCHES)
def test_wildcards_count_outside_brackets_only(written, column, expected):
    assert NamePattern.parse(written).matches(column) is expected


def test_the_text_that_digests_hash_is_the_name_alone():
    assert repr(TableSettings(exclude_columns=["[Paid?]", "a"]).exclude_columns) == "('Paid?', 'a')"


NEAR = {
    "CustomerEmial": ("CustomerEmail customer_email CustomerEmails", "CustomerId CustomerName"),
    "ssn": ("sns snn S_S_N ssn2", "sn id isn"),
    "dob": ("bod", "job do"),
    "Email": ("E-Mail Mail Email2 Émail", "Detail Small"),
    "*Emial*": ("CustomerEmail email_2 customeremail", "Serial Material"),
    "*Emal": ("CustomerEmail", "EmailSent Decimal"),
    "*Email*": ("Work_E_Mail", "Remaining Detail"),
    "*ssn*": ("user_sns", "class_name sn"),
}


@pytest.mark.parametrize("written", NEAR)
def test_a_slip_is_near_and_another_word_is_not(written):
    near, far = (each.split() for each in NEAR[written])
    assert [name for name in (*near, *far) if NamePattern.parse(written).is_near(name)] == near


class Runs:
    def __init__(self, unknown=(), **given):
        self.given, self.hints, self.names, self.held = given, Hints(unknown), {}, ()

    def see(self, text, object_id=7, *, approve=False, **given):
        self.given |= given
        found = select(
            table(text, object_id=object_id),
            TableSettings(**self.given, all_columns="columns" not in self.given),
            self.names,
            hints=self.hints,
            approved=self.held if approve else (),
        )
        self.names, self.held = found.names, tuple(found.review.held)
        self.selected = names(found.columns)
        return " ".join(drift.column for drift in self.held)


@pytest.fixture(params=["ssn", "*ssn*"])
def runs(request):
    runs = Runs(exclude_columns=[request.param])
    assert runs.see("id:1 code:2 ssn:3") == ""
    return runs


# The table, run by run, with its object id; the columns that are held in the last run
HISTORIES = {
    "a column is added": ([("id:1 code:2 ssn:3 tax:4", 7)], ""),
    "dropped": ([("id:1 code:2", 7)], ""),
    "dropped, and another renamed": ([("id:1 sku:2", 7)], ""),
    "dropped and added again": ([("id:1 code:2", 7), ("id:1 code:2 ssn:4 a:5", 7)], ""),
    "rebuilt as it was, and more": ([("id:1 ssn:2 code:3 a:4", 8)], ""),
    "rebuilt under another name": ([("id:1 code:2 tax:3", 8)], "tax"),
    "and seen twice": ([("id:1 code:2 tax:3", 8)] * 2, "tax"),
    "and renamed while held": ([("id:1 code:2 tax:3", 8), ("id:1 code:2 vat:3", 8)], "vat"),
    "replaced": ([("id:1 code:2 tax:4", 7)], "tax"),
    "replaced two runs later": ([*[("id:1 code:2", 7)] * 2, ("id:1 code:2 tax:4", 7)], "tax"),
    "renamed, then replaced": ([("id:1 code:2 tax:3", 7), ("id:1 code:2 tax:4", 7)], "tax"),
}


@pytest.mark.parametrize(("history", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_a_column_that_appears_after_an_excluded_one_vanished_is_held(runs, history, expected):
    assert [runs.see(*each) for each in history][-1] == expected


def test_an_approval_covers_the_column_that_was_shown_and_lasts(runs):
    assert runs.see("id:1 code:2 a:4") == "a"
    assert runs.see("id:1 code:2 a:5", approve=True) == "a"
    assert runs.see("id:1 code:2 a:5 b:6", approve=True) == "b"
    assert runs.see("id:1 code:2 a:5 b:6", approve=True) == ""
    assert runs.see("id:1 code:2 a:3 b:4 c:5", 8) == ""


def test_excluding_the_successor_releases_the_other_new_columns(runs):
    assert runs.see("id:1 tax:2 a:3", 8) == "tax a"
    assert runs.see("id:1 tax:2 a:3", 8, exclude_columns=["ssn", "tax"]) == ""
    assert runs.selected == "id a"


def test_a_pattern_takes_over_what_a_name_had_followed():
    runs = Runs(exclude_columns=["ssn"])
    runs.see("id:1 ssn:2")
    runs.see("id:1 tax:2")
    runs.see("id:1 tax:2", exclude_columns=["*ssn*"])
    assert runs.selected == "id"


def test_each_near_miss_needs_an_approval_of_its_own():
    runs = Runs(["Emial"], exclude_columns=["Emial"])
    assert runs.see("id:1 Email:2") == "Email"
    assert runs.see("id:1 Email:2", approve=True) == ""
    assert runs.see("id:1 a:2 Email:3", 8) == ""
    assert runs.see("id:1 a:2 Email:3 e_mail:4", 8) == "e_mail"
    assert runs.see("id:1 a:2 Email:3 contact:4", 8) == "contact"


def test_a_column_that_the_list_left_out_cannot_come_in_by_a_listed_name():
    runs = Runs(columns=["id", "note"])
    assert runs.see("id:1 note:2 ssn:3") == ""
    assert [runs.see("id:1 note:3"), runs.see("id:1 note:3")] == ["note", "note"]
    assert runs.see("id:1 note:3", approve=True) == ""
