"""The names and paths of the still images in the search index (table `stills`)."""

import os
from typing import NamedTuple

from monitor.store.core import Store


class IndexedImage(NamedTuple):
    key: str  # a digest of the file
    name: str  # shown in search results
    path: str


def save_indexed_image(store: Store, image: IndexedImage) -> None:
    """Insert `image`, replacing any row with the same key or the same path."""
    store.execute(
        "INSERT OR REPLACE INTO stills VALUES (?, ?, ?)",
        [image.key, image.name, os.fsencode(image.path)],
    )


def read_indexed_images(store: Store) -> dict[str, IndexedImage]:
    """Return all indexed images by key."""
    rows = store.execute("SELECT key, name, path FROM stills")
    return {key: IndexedImage(key, name, os.fsdecode(path)) for key, name, path in rows}
