"""The `events` section of the daemon's configuration file."""

import base64
from contextlib import suppress
from typing import Self

from pydantic import Field, SecretStr, field_validator, model_validator

from monitor.config import ConfigSection
from monitor.config_file import ConfigFile, ConfigPath
from monitor.urls import split_url

_BASE64_SECRET_PREFIX = "whsec_"  # defined by the Standard Webhooks specification


class ReceiverSettings(ConfigSection):
    name: str = Field(min_length=1, max_length=100)
    """Identifies the receiver in logs and metrics. Its delivery cursor is stored under it."""


class FileReceiverSettings(ReceiverSettings):
    path: ConfigPath
    """File to which events are appended as JSON Lines. It may be rotated at any time."""


class NetworkReceiverSettings(ReceiverSettings):
    timeout_s: float = Field(default=10, gt=0, le=300)
    """An event that is not acknowledged within this time is sent again."""
    ca_file: ConfigFile | None = None
    """PEM file of CA certificates to trust instead of the default ones."""


class WebhookSettings(NetworkReceiverSettings):
    url: str = Field(repr=False)
    """HTTP or HTTPS URL to which each event is POSTed."""
    secret: SecretStr = Field(min_length=16)
    """Standard Webhooks secret: base64 with or without the prefix whsec_, or any other text."""

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        return _require_scheme(url, "http")

    @field_validator("secret")
    @classmethod
    def _validate_secret(cls, secret: SecretStr) -> SecretStr:
        _decode_signing_keys(secret)
        return secret

    @property
    def signing_keys(self) -> list[bytes]:
        return _decode_signing_keys(self.secret)


class MqttSettings(NetworkReceiverSettings):
    url: str = Field(repr=False)
    """URL of the broker, as mqtt://host:1883 or mqtts://host:8883."""
    username: str | None = None
    password: SecretStr | None = None
    client_id: str | None = Field(default=None, pattern=r"^[^\x00-\x1f]+$", max_length=256)
    """Client identifier, unique on the broker. Default: logomonitor and a random suffix."""
    topic: str = Field(default="logo-monitor", pattern=r"^[^+#$\x00][^+#\x00]*$", max_length=1000)
    """Topic prefix. Events are published to TOPIC/SOURCE/BRAND."""

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if split_url(url).username:
            raise ValueError("must not contain credentials; set `username` and `password` instead")
        return _require_scheme(url, "mqtt")


class EventSettings(ConfigSection):
    update_interval_s: float = Field(default=10, ge=1)
    """Interval between update events while a logo stays on screen."""
    files: tuple[FileReceiverSettings, ...] = ()
    webhooks: tuple[WebhookSettings, ...] = ()
    mqtt: tuple[MqttSettings, ...] = ()

    @property
    def receivers(self) -> dict[str, ReceiverSettings]:
        """The receivers of all types, by name."""
        return {receiver.name: receiver for receiver in (*self.files, *self.webhooks, *self.mqtt)}

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        names = [receiver.name for receiver in (*self.files, *self.webhooks, *self.mqtt)]
        for name in names:
            if (count := names.count(name)) > 1:
                raise ValueError(f"{count} receivers are named {name}; expected unique names")
        return self


def _require_scheme(url: str, scheme: str) -> str:
    """Return `url` if it uses `scheme` or its TLS variant, and raise ValueError otherwise."""
    if split_url(url).scheme not in (scheme, f"{scheme}s"):
        raise ValueError(f"expected a URL that starts with {scheme}:// or {scheme}s://")
    return url


def _decode_signing_keys(secret: SecretStr) -> list[bytes]:
    """Return the HMAC keys that a verifier can derive from `secret`.

    The Standard Webhooks libraries decode a secret as base64 even if it has no prefix, but use it
    unchanged if it is passed as bytes. A secret without the prefix therefore has up to two keys.
    """
    text = secret.get_secret_value()
    if text.startswith(_BASE64_SECRET_PREFIX):
        encoded_key = text.removeprefix(_BASE64_SECRET_PREFIX).rstrip("=")
        try:
            key = base64.b64decode(encoded_key + "=" * (-len(encoded_key) % 4), validate=True)
        except ValueError:
            key = b""
        if not key:
            raise ValueError(f"expected base64 after the prefix {_BASE64_SECRET_PREFIX}")
        return [key]
    keys = [text.encode()]
    with suppress(ValueError):
        # Like the reference library, skip characters that are not base64, and missing padding.
        keys.append(base64.b64decode(f"{text}=="))
    return [key for key in keys if key]
