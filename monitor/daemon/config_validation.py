"""Validation of the files, brands and programs that a configuration refers to."""

from collections.abc import Collection
from pathlib import Path

from monitor.config_file import create_config_error, load_config
from monitor.daemon.config import DaemonConfig
from monitor.errors import InputError, UsageError
from monitor.images.logo_directory import list_logos
from monitor.suggestions import format_suggestion
from monitor.video.live.srt import load_libsrt


def read_config(path: Path) -> DaemonConfig:
    """Load the configuration file at `path`, and raise UsageError if it cannot be run."""
    config = load_config(path, DaemonConfig)
    try:
        available_brands = list_logos(config.logos)
    except UsageError as error:
        raise create_config_error(path, ("logos",), str(error)) from None
    validate_source_brands(path, config, available_brands)
    for source_index, source in enumerate(config.sources):
        key = "sources", source_index, "url"
        if source.scheme == "file" and not Path(source.url).is_file():
            # The value is not quoted: it may be a mistyped URL that contains a password.
            raise create_config_error(
                path, key, "expected an existing file or a URL such as udp://HOST:PORT"
            )
        if source.scheme == "srt":
            try:
                load_libsrt()
            except InputError as error:
                raise create_config_error(path, key, str(error)) from None
    return config


def validate_source_brands(
    path: Path, config: DaemonConfig, available_brands: Collection[str]
) -> None:
    """Raise UsageError, located in `path`, if a source lists a brand not in `available_brands`."""
    for source_index, source in enumerate(config.sources):
        for brand in set(source.brands or ()).difference(available_brands):
            suggestion = format_suggestion(brand, available_brands, fallback="add an image of it")
            message = f"{config.logos} has no usable logo for {brand}{suggestion}"
            raise create_config_error(path, ("sources", source_index, "brands"), message)
