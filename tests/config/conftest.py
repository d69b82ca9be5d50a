import pytest

from drift.config import load_settings
from drift.errors import SettingsError

CLEAN = """\
source:
  host: sql.example.com
  user: reader
  password: hunter2
output:
  path: ./lake
data_retrieval:
  on_schema_drift_action: migrate_target
  databases:
    - name: SalesDb
      tables:
        - name: dbo.Größe
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load the clean file after one edit."""
    monkeypatch.chdir(tmp_path)

    def load(old="", new="", *, encoding="utf-8"):
        assert old in CLEAN
        (tmp_path / "s.yaml").write_bytes(CLEAN.replace(old, new).encode(encoding))
        return load_settings("s.yaml")

    return load


@pytest.fixture
def problems(load):
    def problems(*edit, **options):
        with pytest.raises(SettingsError) as caught:
            load(*edit, **options)
        assert caught.value.__context__ is None or caught.value.__suppress_context__
        return list(caught.value.problems)

    return problems
