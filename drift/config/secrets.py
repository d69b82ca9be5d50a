"""References such as ${env:NAME}, and keeping secrets out of text."""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, quote_plus

from drift.config.document import MAX_BYTES, decode
from drift.errors import first_line

MASK = "***"
LOCAL_KINDS = ("env", "file")
VAULT_KINDS = ("databricks", "aws")

_REFERENCE = re.compile(
    r"(?P<escape>\$\$\{)"
    r"|\$\{\s*(?P<kind>\w+):(?P<name>[^}]*)\}"
    # Shell habits and lost braces: taken as a literal password, they would only fail the login.
    r"|^\$\{\w+\}$|\$\{(?:env|file|databricks|aws):"
)


def looks_secret(option: str) -> bool:
    return bool(re.search(r"passw|pwd|secret|token(?!callback)|credential|key$", option, re.I))


def redact(text: str, secrets: Iterable[str]) -> str:
    """Mask each secret, also as a connection string, a URL, JSON or repr would escape it."""
    forms = {
        form
        for secret in secrets
        if secret
        for form in (
            *(secret, secret.replace("}", "}}"), repr(secret)[1:-1], json.dumps(secret)[1:-1]),
            *(escape(secret, safe="", errors="replace") for escape in (quote, quote_plus)),
        )
    }
    if not forms:
        return text
    return re.sub("|".join(map(re.escape, sorted(forms, key=len, reverse=True))), MASK, text)


@dataclass
class References:
    folder: Path
    # What came from a vault is secret whichever setting it fills.
    vaulted: set[str] = field(default_factory=set, repr=False)
    _fetched: dict[tuple[str, str], str] = field(default_factory=dict, repr=False)

    def expand(self, text: str, kinds: tuple[str, ...]) -> str:
        """Replace references in one pass, so that what they hold is never expanded in turn."""

        def replace(match: re.Match[str]) -> str:
            if match["escape"]:
                return "${"
            kind = (match["kind"] or "").lower()
            if kind not in kinds:
                forms = ", ".join(f"${{{each}:...}}" for each in kinds)
                raise ValueError(f"a reference here is one of {forms}. Write $${{ for a plain ${{.")
            return self._fetch(kind, match["name"].strip())

        return _REFERENCE.sub(replace, text)

    def _fetch(self, kind: str, name: str) -> str:
        readers: dict[str, Callable[[str], str]] = {
            "env": _from_environment,
            "file": self._from_file,
            "databricks": _from_databricks,
            "aws": _from_aws,
        }
        if (kind, name) not in self._fetched:
            self._fetched[kind, name] = readers[kind](name)
        if kind in VAULT_KINDS:
            self.vaulted.add(self._fetched[kind, name])
        return self._fetched[kind, name]

    def _from_file(self, name: str) -> str:
        path = self.folder / os.path.expanduser(name)
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            text = decode(content).rstrip("\r\n")
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 or UTF-16 text.") from None
        if not text or len(content) > MAX_BYTES:
            raise ValueError(f"{path} is {'over the limit of 1 MB' if text else 'empty'}.")
        return text


def _from_environment(name: str) -> str:
    # Empty counts as a mistake: ${env:ROOT}/lake would write to /lake.
    if not os.environ.get(name):
        state = "empty" if name in os.environ else "not set"
        raise ValueError(f"the environment variable {name} is {state}.")
    return os.environ[name]


def _from_databricks(name: str) -> str:
    scope, _, key = name.partition("/")
    if not scope or not key:
        raise ValueError("write a Databricks secret as ${databricks:scope/key}.")
    try:
        from databricks.sdk.runtime import dbutils

        return str(dbutils.secrets.get(scope=scope, key=key))
    except ImportError:
        raise ValueError("${databricks:...} needs Databricks or its databricks-sdk.") from None
    except Exception as error:
        raise ValueError(f"cannot read the Databricks secret {name}: {first_line(error)}") from None


def _from_aws(name: str) -> str:
    try:
        import boto3

        region = name.split(":")[3] if name.startswith("arn:") else None
        client = boto3.client("secretsmanager", region_name=region)
        answer = client.get_secret_value(SecretId=name)
    except ImportError:
        raise ValueError("${aws:...} needs boto3. Install lakedrift with its aws extra.") from None
    except Exception as error:
        raise ValueError(f"cannot read the AWS secret {name}: {first_line(error)}") from None
    if "SecretString" not in answer:
        raise ValueError(f"the AWS secret {name} is binary. Store it as text.")
    return str(answer["SecretString"])
