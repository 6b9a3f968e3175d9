"""The certificate that `serve` presents."""

import ssl

from gateway.errors import InvalidInput
from gateway.settings import Settings


def server_context(settings: Settings) -> ssl.SSLContext | None:
    certificate, key = settings.tls_cert_file, settings.tls_key_file
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise InvalidInput("CEDARGATE_TLS_CERT_FILE and CEDARGATE_TLS_KEY_FILE go together")

    def refuse_password() -> str:
        raise InvalidInput(f"the key in {key} is encrypted; store it without a password")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for path in (certificate, key):
        path.open("rb").close()  # OpenSSL would not say which file it cannot read.
    try:
        context.load_cert_chain(certificate, key, refuse_password)
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            raise InvalidInput(f"{key} is not the key of the certificate {certificate}") from None
        problem = f"{certificate} and {key} must hold a certificate chain and its key, in PEM"
        raise InvalidInput(problem) from None
    return context
