"""The webhook receiver, as specified by Standard Webhooks."""

import base64
import hmac
import json
import time
from email.utils import mktime_tz, parsedate_tz

import httpx

from monitor.events.config import WebhookSettings
from monitor.tls import create_tls_context

MAX_RETRY_AFTER_S = 86_400  # set by hand; limits the effect of a wrong Retry-After header
# The statuses on which Standard Webhooks recommends throttling, and 503, which RFC 9110 defines as
# a temporary overload.
_OVERLOAD_STATUSES = {429, 502, 503, 504}


class EndpointGoneError(ConnectionError):
    """The server returned 410 Gone: it accepts no further requests at this URL."""


class ThrottledError(ConnectionError):
    """The server asks for fewer requests, and for none within `retry_after_s`, which may be 0."""

    def __init__(self, message: str, retry_after_s: float) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class WebhookReceiver:
    """POSTs each event with an HMAC-SHA256 signature for each of the signing keys."""

    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        tls_context = create_tls_context(settings.ca_file)
        self._client = httpx.Client(verify=tls_context, timeout=settings.timeout_s)

    def send_event(self, payload: str) -> None:
        event_id, timestamp = json.loads(payload)["id"], str(int(time.time()))
        signed_content = f"{event_id}.{timestamp}.{payload}".encode()
        signatures = (
            base64.b64encode(hmac.digest(key, signed_content, "sha256")).decode()
            for key in self._settings.signing_keys
        )
        headers = {
            "content-type": "application/cloudevents+json; charset=utf-8",
            "webhook-id": event_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
        }
        response = self._client.post(self._settings.url, content=payload, headers=headers)
        if response.is_success:
            return
        message = f"the server returned HTTP {response.status_code} {response.reason_phrase}"
        if response.status_code == httpx.codes.GONE:
            raise EndpointGoneError(message)
        if response.status_code in _OVERLOAD_STATUSES or "retry-after" in response.headers:
            raise ThrottledError(message, parse_retry_after_s(response.headers))
        raise ConnectionError(message)

    def close(self) -> None:
        self._client.close()


def parse_retry_after_s(headers: httpx.Headers) -> float:
    """Return the delay in the Retry-After header, or 0 if it is missing or invalid.

    An HTTP date is compared with the Date header, so the result is independent of clock skew.
    """
    value = headers.get("retry-after", "")
    if value.replace(".", "", 1).isdecimal():
        delay_s = float(value)
    else:
        retry_time = _parse_http_date(value) or 0
        delay_s = retry_time - (_parse_http_date(headers.get("date", "")) or time.time())
    return min(max(delay_s, 0), MAX_RETRY_AFTER_S)


def _parse_http_date(text: str) -> float | None:
    """Return the POSIX time of `text`, or None if it is invalid."""
    try:
        return mktime_tz(fields) if (fields := parsedate_tz(text)) else None
    except ValueError, OverflowError:
        return None
