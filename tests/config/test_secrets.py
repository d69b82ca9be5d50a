import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

PASSWORDS = {
    "variable": ("${env:SECRET}", "a${env:HOME}b"),
    "file": ("${file:secret.txt}", "from a file "),
    "within text": ("x${file:secret.txt}y", "xfrom a file y"),
    "dollars and braces": ("pa$$w}rd${", "pa$$w}rd${"),
    "escaped": ("$${env:SECRET}", "${env:SECRET}"),
}


@pytest.mark.parametrize(("written", "expected"), PASSWORDS.values(), ids=list(PASSWORDS))
def test_passwords(load, tmp_path, monkeypatch, written, expected):
    monkeypatch.setenv("SECRET", "a${env:HOME}b")
    (tmp_path / "secret.txt").write_text("from a file \r\n", encoding="utf-16")
    assert load("hunter2", written).source.password.get_secret_value() == expected


def test_secrets_are_masked(load):
    settings = load("hunter2", "hun}ter2\n  options: {accessToken: t0ken, encrypt: Yes}")

    assert settings.source.options == {"accessToken": "t0ken", "encrypt": "true"}
    assert settings.redact("hun}ter2 {hun}}ter2} hun%7Dter2 t0ken true") == "*** {***} *** *** true"
    shown = f"{settings} {settings!r} {settings.model_dump_json()}"
    assert "ter2" not in shown
    assert "t0ken" not in shown


@pytest.mark.parametrize(
    "written",
    [
        *("*hunter2", "!hunter2", "&hunter2", "@hunter2", "#hunter2", "'hunter2", "a: hunter2"),
        *("[hunter2]", "{hunter2}", "${hunter2}", "${hunter2:x}", "${env:hunter2"),
        "x\n  options: {clientKeyPassword: a,hunter2}",
        "x\n  port: hunter2",
    ],
)
def test_an_error_never_repeats_a_password(problems, written):
    (problem,) = problems("hunter2", written)
    assert "hunter2" not in problem


def test_a_vault_serves_only_the_source(problems):
    (problem,) = problems("./lake", "${aws:lake}")
    assert "one of ${env:...}, ${file:...}." in problem


def test_aws_secrets_are_fetched_once_and_masked(load, monkeypatch):
    asked = []

    class SecretsManager(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"SecretString": "vaulted"}')

    with HTTPServer(("127.0.0.1", 0), SecretsManager) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv("AWS_PROFILE", raising=False)
        for name, value in {
            "AWS_ENDPOINT_URL_SECRETS_MANAGER": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "eu-west-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        try:
            settings = load("reader\n  password: hunter2", "${aws:sql}\n  password: ${aws:sql}")
        finally:
            server.shutdown()

    assert asked == [{"SecretId": "sql"}]
    assert settings.source.user == "vaulted"
    assert "vaulted" not in repr(settings)
