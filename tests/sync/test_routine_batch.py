"""A small batch of changes for a plain mirror is prepared with no operation on its rows."""

import traceback

import drift
from tests.support.story import fine

PREPARING = {"prepare_parts", "check_batch", "rekeyed", "lost_entries", "check_removal"}


def test_preparing_makes_no_dataframe(table, monkeypatch):
    t = table("iceberg")
    t.create("id int PRIMARY KEY, n int", "(1, 1), (2, 2)")
    fine(t.run(drift.sync))
    t.sql("UPDATE {t} SET n = 10 WHERE id = 1", "DELETE FROM {t} WHERE id = 2")
    frame_class, stacks = type(t.spark.range(0)), []
    make_frame = frame_class.__init__

    def recording(self, *arguments, **more):
        stacks.append([each.name for each in traceback.extract_stack()])
        make_frame(self, *arguments, **more)

    monkeypatch.setattr(frame_class, "__init__", recording)
    fine(t.run(drift.sync))

    assert t.rows() == [(1, 10)]
    assert any("write_batch" in stack for stack in stacks)
    # The target may ask its catalog how it is laid out.
    assert [s for s in stacks if PREPARING.intersection(s) and "assess" not in s] == []
