"""Decode every frame of a video on one core, which is a lower bound on the time of a scan.

python benchmarks/decode.py VIDEO
"""

import sys
from collections.abc import Iterator

import av


def decode_frames(path: str) -> Iterator[av.VideoFrame]:
    with av.open(f"file:{path}") as container:
        container.streams.video[0].thread_count = 1
        yield from container.decode(video=0)


if __name__ == "__main__":
    print(sum(1 for _ in decode_frames(sys.argv[1])), "frames")
