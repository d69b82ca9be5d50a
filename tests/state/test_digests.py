from dataclasses import dataclass, field
from datetime import timedelta

from drift.state.digests import digest_of


@dataclass
class Before:
    name: str


@dataclass
class After:
    name: str
    size: int = 0
    tags: list = field(default_factory=list)


def test_a_new_field_changes_no_digest_until_it_is_set():
    assert digest_of(After("a")) == digest_of(Before("a")) != digest_of(After("a", size=1))


def test_a_digest_is_that_of_canonical_json():
    # The start of the SHA-256 of [{"a":"P1D","b":{"name":"x"}}], by sha256sum.
    assert digest_of({"b": Before("x"), "a": timedelta(days=1)}) == "0cef18d276e83e64"
