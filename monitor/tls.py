"""The TLS client context for live sources and event receivers."""

import ssl
from pathlib import Path


def create_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Create a client context that verifies the certificate chain, validity and host name.

    `ca_file` is a PEM file of certificates to trust instead of the system's. With it, the strict
    RFC 5280 checks that Python enables by default are disabled, because they reject a CA
    certificate without a keyUsage extension, which is what `openssl req -x509` creates.
    """
    context = ssl.create_default_context(cafile=ca_file)
    if ca_file is not None:
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
