"""Downloading and decryption of HLS and DASH segments."""

import httpx

from monitor.errors import InputError
from monitor.video.live.http_client import HttpStatusError, download_url
from monitor.video.live.playlist import MediaResource

MAX_SEGMENT_BYTES = 128 << 20  # set by hand
_AES_KEY_BYTES = 16

DOWNLOAD_ERRORS = InputError, httpx.HTTPError


def download_resource(client: httpx.Client, resource: MediaResource, timeout_s: float) -> bytes:
    """Return the decrypted content of `resource`."""
    key = resource.key
    if key and key.method != "AES-128":
        raise InputError(f"the encryption method is {key.method}; expected AES-128 or NONE")
    content, _ = download_url(
        client, resource.url, MAX_SEGMENT_BYTES, timeout_s, resource.byte_range
    )
    # Some packagers put EXT-X-KEY before the EXT-X-MAP of an unencrypted initialization segment.
    if key is None or content[4:8] == b"ftyp":
        return content
    key_bytes, _ = download_url(client, key.url, _AES_KEY_BYTES, timeout_s)
    try:
        return _decrypt_aes_cbc(content, key_bytes, key.iv)
    except ValueError:
        raise InputError("a segment cannot be decrypted with its key") from None


def is_not_found(error: Exception) -> bool:
    return isinstance(error, HttpStatusError) and error.status_code in (404, 410)


def is_transient(error: Exception) -> bool:
    """Return whether repeating the request that raised `error` may succeed."""
    if isinstance(error, HttpStatusError):
        return error.status_code >= 500 or error.status_code in (408, 429)
    return isinstance(error, httpx.TimeoutException | httpx.ReadError | httpx.RemoteProtocolError)


def _decrypt_aes_cbc(content: bytes, key: bytes, iv: int) -> bytes:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    decryptor = Cipher(algorithms.AES128(key), modes.CBC(iv.to_bytes(16))).decryptor()
    unpadder = PKCS7(128).unpadder()
    return unpadder.update(decryptor.update(content) + decryptor.finalize()) + unpadder.finalize()
