"""Certificate verification with a private CA that was created by `openssl req -x509`."""

import ssl
import subprocess
from contextlib import suppress

import pytest

from monitor.tls import create_tls_context
from tests.support.programs import require_program

HOST_NAME = "localhost"
CA_EXTENSION_OPTIONS = {
    "default": "",
    "without_key_usage": "-config empty.cnf -addext basicConstraints=CA:TRUE",
    "with_key_usage": "-addext keyUsage=critical,keyCertSign",
}


def create_certificates(directory, ca_options=""):
    """Write ca.crt, and server.crt and server.key for `HOST_NAME`. Return the path of ca.crt."""
    directory.mkdir(exist_ok=True)
    (directory / "empty.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
    (directory / "server.cnf").write_text(f"subjectAltName = DNS:{HOST_NAME}\n")
    key_options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for arguments in (
        f"req -x509 {key_options} {ca_options} -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req {key_options} -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -set_serial 1 "
        "-extfile server.cnf -out server.crt",
    ):
        command = [require_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=60)
    return directory / "ca.crt"


def run_handshake(client_context, server_directory, host_name=HOST_NAME):
    """Run a TLS handshake over memory buffers, and return the verified server certificate."""
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(server_directory / "server.crt", server_directory / "server.key")
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(to_client, to_server, server_hostname=host_name)
    server = server_context.wrap_bio(to_server, to_client, server_side=True)
    for endpoint in [client, server] * 3:
        with suppress(ssl.SSLWantReadError):
            endpoint.do_handshake()
    return client.getpeercert()


@pytest.mark.parametrize("ca_type", CA_EXTENSION_OPTIONS)
def test_certificate_signed_by_ca_file_is_accepted(tmp_path, ca_type):
    ca_file = create_certificates(tmp_path, CA_EXTENSION_OPTIONS[ca_type])

    certificate = run_handshake(create_tls_context(ca_file), tmp_path)

    assert certificate["subjectAltName"] == (("DNS", HOST_NAME),)


def test_default_python_context_rejects_ca_without_key_usage(tmp_path):
    ca_file = create_certificates(tmp_path, CA_EXTENSION_OPTIONS["without_key_usage"])

    with pytest.raises(ssl.SSLCertVerificationError):
        run_handshake(ssl.create_default_context(cafile=ca_file), tmp_path)


def test_certificate_from_untrusted_ca_is_rejected(tmp_path):
    create_certificates(tmp_path)
    for ca_file in None, create_certificates(tmp_path / "other"):
        with pytest.raises(ssl.SSLCertVerificationError):
            run_handshake(create_tls_context(ca_file), tmp_path)


def test_certificate_for_other_host_is_rejected(tmp_path):
    context = create_tls_context(create_certificates(tmp_path))

    with pytest.raises(ssl.SSLCertVerificationError, match="Hostname mismatch"):
        run_handshake(context, tmp_path, "other.invalid")


def test_strict_verification_stays_enabled_without_ca_file():
    assert create_tls_context(None).verify_flags & ssl.VERIFY_X509_STRICT
