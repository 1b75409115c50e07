"""Real stream senders and servers, on loopback only. Also used by the benchmarks."""

import json
import signal
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.daemon.daemon_process import find_free_port, wait_until
from tests.support.programs import require_program

_OPENSSL_NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
_LOOPBACK_SUBJECT_ALT_NAME = "subjectAltName=IP:127.0.0.1"


class ExternalProcess:
    """A program that can be killed, suspended and restarted. `start` waits for `port` to open."""

    def __init__(self, program, *arguments, port=None, cwd=None):
        self.command = [require_program(program), *map(str, arguments)]
        self.port = port
        self._cwd = cwd
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        null_streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        self.process = subprocess.Popen(self.command, cwd=self._cwd, **null_streams)
        if self.port:
            wait_until(self._is_listening, lambda: self.command, poll_interval_s=0.05)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def _is_listening(self):
        assert self.process.poll() is None, self.command
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


def run_ffmpeg(*arguments, cwd=None):
    command = [require_program("ffmpeg"), "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    subprocess.run(command, check=True, cwd=cwd)


def create_sender(video, *output_arguments):
    """Create an ffmpeg process, not yet started, that streams `video` in a loop in real time."""
    input_arguments = ["-re", "-stream_loop", "-1", "-i", video]
    return ExternalProcess(
        "ffmpeg", "-nostdin", "-y", *input_arguments, "-c", "copy", *output_arguments
    )


def build_udp_output(port, *options):
    """Build ffmpeg output arguments for MPEG-TS over UDP. The last one is the URL."""
    url = f"udp://127.0.0.1:{port}?pkt_size=1316&localaddr=127.0.0.1"
    return [*options, "-f", "mpegts", url]


def build_hls_output(playlist, flags="program_date_time"):
    """Build ffmpeg output arguments for live HLS with 1 s segments, and create the directory."""
    playlist.parent.mkdir(parents=True, exist_ok=True)
    return ["-f", "hls", "-hls_time", "1", "-hls_flags", f"delete_segments+{flags}", playlist]


def make_certificate(directory, name):
    """Create a self-signed certificate for 127.0.0.1. Return the certificate and key paths."""
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    subject = ["-subj", f"/CN={name}", "-addext", _LOOPBACK_SUBJECT_ALT_NAME]
    _run_openssl("req", "-x509", *_OPENSSL_NEW_KEY, *subject, "-out", certificate, "-keyout", key)
    return certificate, key


def make_ca_signed_certificate(directory):
    """Create a CA with a plain `openssl req -x509`, and use it to sign a certificate for 127.0.0.1.

    Return `(ca_file, (certificate, key))`. The CA has no key usage extension, so OpenSSL's strict
    X.509 checks reject it.
    """
    ca_files = ["-out", "ca.crt", "-keyout", "ca.key"]
    _run_openssl("req", "-x509", *_OPENSSL_NEW_KEY, "-subj", "/CN=ca", *ca_files, cwd=directory)
    request_files = ["-out", "server.csr", "-keyout", "server.key"]
    _run_openssl("req", *_OPENSSL_NEW_KEY, "-subj", "/CN=server", *request_files, cwd=directory)
    (directory / "server.ext").write_text(_LOOPBACK_SUBJECT_ALT_NAME)
    issuer = ["-CA", "ca.crt", "-CAkey", "ca.key", "-CAcreateserial"]
    server_files = ["-in", "server.csr", "-extfile", "server.ext", "-out", "server.crt"]
    _run_openssl("x509", "-req", *issuer, *server_files, cwd=directory)
    return directory / "ca.crt", (directory / "server.crt", directory / "server.key")


def _run_openssl(*arguments, cwd=None):
    command = [require_program("openssl"), *arguments]
    subprocess.run(command, check=True, capture_output=True, cwd=cwd)


def create_media_server(directory, password, certificate=None):
    """Create a mediamtx process that serves only RTSP and RTMP, to the user `viewer`."""
    ports = {name: find_free_port() for name in ("rtsp", "rtmp", "rtsps", "rtmps", "rtp")}
    disabled_features = ["api", "metrics", "pprof", "playback", "hls", "webrtc", "srt"]
    permissions = [{"action": "publish"}, {"action": "read"}]
    config = {
        **dict.fromkeys(disabled_features, False),
        **{f"{name}Address": f"127.0.0.1:{port}" for name, port in ports.items()},
        "rtcpAddress": f"127.0.0.1:{ports['rtp'] + 1}",
        "rtspTransports": ["tcp"] if certificate else ["tcp", "udp"],
        "authInternalUsers": [{"user": "viewer", "pass": password, "permissions": permissions}],
        "paths": {"all_others": None},
    }
    for protocol in ("rtsp", "rtmp") if certificate else ():
        config[f"{protocol}Encryption"] = "optional"
        config[f"{protocol}ServerCert"], config[f"{protocol}ServerKey"] = map(str, certificate)
    (directory / "mediamtx.yml").write_text(json.dumps(config))
    server = ExternalProcess("mediamtx", "mediamtx.yml", port=ports["rtmp"], cwd=directory)
    server.ports = ports
    return server


def create_mqtt_broker(directory, certificate=None, extra_config_lines=()):
    """Create a mosquitto process that persists subscriber sessions across a clean restart."""
    port = find_free_port()
    lines = [f"listener {port} 127.0.0.1", "allow_anonymous true", "user root", "persistence true"]
    lines += extra_config_lines
    if certificate:
        lines += [f"certfile {certificate[0]}", f"keyfile {certificate[1]}"]
    (directory / "mosquitto.conf").write_text("\n".join([*lines, "max_queued_messages 0", ""]))
    return ExternalProcess("mosquitto", "-c", "mosquitto.conf", port=port, cwd=directory)


class _RestartableHttpServer:
    def __init__(self, handler, certificate=None):
        self.port = find_free_port()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        self._handler = handler
        self._certificate = certificate
        self._server = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._server = server = ThreadingHTTPServer(("127.0.0.1", self.port), self._handler)
        server.handle_error = lambda *_: None
        if self._certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._certificate)
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def kill(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._server = None


class WebServer(_RestartableHttpServer):
    """Serves `directory` with range requests. `transform` is applied to each file's bytes."""

    def __init__(self, directory, certificate=None, transform=bytes):
        super().__init__(partial(_RangeRequestHandler, transform, directory=directory), certificate)


class _RangeRequestHandler(SimpleHTTPRequestHandler):
    def __init__(self, transform, *arguments, **options):
        self._transform = transform
        super().__init__(*arguments, **options)

    def do_GET(self):
        try:
            content = self._transform(Path(self.translate_path(self.path)).read_bytes())
        except FileNotFoundError:
            return self.send_error(404)
        first_text, last_text = self.headers.get("range", "0-").removeprefix("bytes=").split("-")
        first_byte = int(first_text)
        last_byte = min(int(last_text or len(content)), len(content) - 1)
        self.send_response(206 if "range" in self.headers else 200)
        if "range" in self.headers:
            self.send_header("content-range", f"bytes {first_byte}-{last_byte}/{len(content)}")
        self.send_header("last-modified", self.date_time_string())
        self.send_header("content-length", str(last_byte + 1 - first_byte))
        self.end_headers()
        return self.wfile.write(content[first_byte : last_byte + 1])

    def log_message(self, *_):
        pass


class WebhookServer(_RestartableHttpServer):
    """Records `accepted_requests` as (POSIX time, headers, body).

    Set `response_status` or `response_delay_s` to make requests fail, and `response_headers`
    to add headers. `request_count` includes the failed requests.
    """

    def __init__(self, certificate=None):
        self.response_status, self.response_delay_s = 204, 0
        self.response_headers, self.request_count = {}, 0
        self.accepted_requests = []
        webhook = self

        class WebhookHandler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status, delay_s = webhook.response_status, webhook.response_delay_s
                webhook.request_count += 1
                if status == 204 and not delay_s:
                    webhook.accepted_requests.append((time.time(), dict(self.headers), body))
                time.sleep(delay_s)
                self.send_response(status)
                for name, value in webhook.response_headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(WebhookHandler, certificate)

    def get_events(self):
        return [json.loads(body) for *_, body in self.accepted_requests]
