import pyarrow as pa
import pytest
from deltalake import write_deltalake

from benchmarks.rows import require_same


def test_the_benchmarks_notice_a_differing_row(tmp_path):
    for name, ids, texts in (("a", [1, 2], "xy"), ("b", [2, 1], "yx"), ("c", [1, 2], "xz")):
        write_deltalake(tmp_path / name, pa.table({"id": ids, "text": list(texts)}))

    require_same(tmp_path / "a", tmp_path / "b", "delta")
    with pytest.raises(RuntimeError, match="differs"):
        require_same(tmp_path / "a", tmp_path / "c", "delta")
