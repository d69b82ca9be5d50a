import json
import subprocess
import sys

import pytest

# No login is tried, since that would go to Microsoft. The request is to a server of its own.
PROGRAM = """
import http.server, threading, drift
from pyspark.sql import SparkSession

findings = drift.doctor("drift.yaml").findings
print(*(each.message for each in findings if each.check == "jars"))
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
jvm = SparkSession.active()._jvm
jvm.java.lang.Class.forName("com.microsoft.aad.msal4j.PublicClientApplication")
jvm.com.azure.identity.ClientSecretCredentialBuilder().tenantId("t").clientId("c").clientSecret(
    "s"
).build()
http = jvm.com.azure.core.http
request = http.HttpRequest(http.HttpMethod.GET, f"http://127.0.0.1:{server.server_port}/")
print(http.HttpClient.createDefault().send(request).block().getStatusCode())
"""


@pytest.mark.slow
def test_an_entra_login_brings_jars_that_work_beside_sparks_own(sqlserver, tmp_path):
    # The sandbox has no TLS here, so the driver gives up before it wants a token.
    options = {"authentication": "activeDirectoryServicePrincipal", "encrypt": True}
    box = sqlserver.sandbox
    settings = {
        "source": {"host": box.host, "port": box.port, "user": "c", "password": "secret"},
        "output": {"path": "lake"},
        "data_retrieval": {"databases": [{"name": "Shop", "tables": "*"}]},
    }
    settings["source"]["options"] = options
    (tmp_path / "drift.yaml").write_text(json.dumps(settings))

    words = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stderr
    jars, status = done.stdout.splitlines()
    assert ("azure-identity" in jars, status) == (True, "200")
