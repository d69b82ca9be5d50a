"""What logins other than a user and a password need."""

import os

from drift.config import Source
from drift.spark.jars import ENTRA

NO_ENTRA_JARS = (
    f"An Entra login needs jars that this Spark session lacks. Install {ENTRA[0]} with its "
    "dependencies on the cluster. Or get a token yourself, and give it as accessToken under "
    "source.options in place of authentication."
)
NO_NATIVE_LOGIN = (
    "integratedSecurity lacks Microsoft's library for Windows here. Under source.options, set "
    "authenticationScheme to JavaKerberos, or to NTLM with a user and a password."
)
NO_TICKET = (
    "The Kerberos login failed. The driver and every executor need krb5.conf and a ticket (run "
    "kinit), and source.host must be the full name that the server's SPN has."
)


def login_defaults(source: Source) -> dict[str, str]:
    """The driver's own default needs a library that exists for Windows alone."""
    is_integrated = source.option("integratedSecurity") == "true"
    return {"authenticationScheme": "JavaKerberos"} if is_integrated and os.name != "nt" else {}


def if_refused(source: Source) -> str:
    if source.option("accessToken"):
        return "Check that accessToken has not expired, and that its identity is a user there."
    if source.uses_entra or source.option("integratedSecurity") == "true":
        return "Check that this identity has a login on the server, or a user in the database."
    return "Check source.user and source.password."
