"""Decide whether a CSV export starts with a UTF-8 byte-order mark (BOM).

Excel decodes a CSV file as UTF-8 only if it has a BOM, but many other parsers read the BOM as part
of the first heading. By default it is therefore written only where Excel needs it.
"""

import codecs
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import BinaryIO

_BLOCK_BYTES = 1 << 20


@contextmanager
def add_byte_order_mark(output: BinaryIO, is_enabled: bool | None) -> Iterator[BinaryIO]:
    """Yield a stream whose content is written to `output`, after a BOM if `is_enabled`.

    If `is_enabled` is None, a BOM is written if `output` is an empty regular file and the content
    is not all ASCII.
    """
    if is_enabled is None and _is_empty_regular_file(output):
        with TemporaryFile() as spool:
            yield spool
            spool.seek(0)
            if not all(map(bytes.isascii, iter(partial(spool.read, _BLOCK_BYTES), b""))):
                output.write(codecs.BOM_UTF8)
            spool.seek(0)
            shutil.copyfileobj(spool, output)
    else:
        if is_enabled:
            output.write(codecs.BOM_UTF8)
        yield output


def _is_empty_regular_file(output: BinaryIO) -> bool:
    status = os.fstat(output.fileno())
    return stat.S_ISREG(status.st_mode) and not status.st_size
