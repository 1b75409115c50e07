"""Synthetic video clips in which the position and timing of every logo are known exactly.

Example::

    clip = Clip([Board("vorqa", 1.0, 3.0, slant=0.2)], duration_s=4, cuts=[2.0])
    clip.write_video(Path("clip.mp4"))
    clip.get_ground_truth()  # [GroundTruthInterval("vorqa", 1.0, 3.0)]
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from PIL import Image

from monitor.arrays import UInt8Array
from monitor.demo.background import draw_stadium
from monitor.demo.logos import draw_logo
from monitor.records import Frame, Outline, Point, YuvImage

# A unit square centred on the origin, clockwise from the top-left corner.
_UNIT_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
# Chosen by eye.
_BOARD_COLOUR = "#f6f6f2"
_BOARD_MARGIN_FRACTION = 0.18  # of the logo's height
_PREFILTER_SCALE = 1.5  # the logo's width before warping, relative to its width in the frame
_MIN_PREFILTER_WIDTH_PX = 8


class GroundTruthInterval(NamedTuple):
    """A time interval [start_s, end_s) during which `brand` is visible in every frame."""

    brand: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Board:
    """A white advertising board with one logo instance, visible during [start_s, end_s)."""

    brand: str
    start_s: float = 0
    end_s: float = math.inf
    centre: Point = (0.5, 0.5)  # at start_s, as fractions of the frame's width and height
    width: float = 0.4  # of the logo, as a fraction of the frame's width
    slant: float = 0  # perspective: (left edge height - right edge height) / mean height
    rotation_deg: float = 0  # clockwise
    velocity: Point = (0, 0)  # fractions of the frame's width and height per second

    def get_outline(self, time_s: float, frame_size: tuple[int, int]) -> Outline:
        """Return the logo's four corners in pixels at `time_s`; `frame_size` is (width, height)."""
        logo_height, logo_width = draw_logo(self.brand).shape[:2]
        dx, dy = (_UNIT_SQUARE * (1, logo_height / logo_width) * self.width * frame_size[0]).T
        dy = dy * (1 - self.slant * _UNIT_SQUARE[:, 0])
        x, y = np.add(self.centre, np.multiply(self.velocity, time_s - self.start_s)) * frame_size
        corners = (dx + 1j * dy) * np.exp(1j * math.radians(self.rotation_deg)) + complex(x, y)
        return tuple((float(corner.real), float(corner.imag)) for corner in corners)


@dataclass(frozen=True)
class Clip:
    """A video of `boards` in front of a panning stadium background, rendered on demand."""

    boards: Sequence[Board]
    duration_s: float = 4
    size: tuple[int, int] = (640, 360)  # width, height in pixels
    fps: int | Fraction = 25
    cuts: Sequence[float] = ()  # shot boundaries in seconds, ascending
    pan_speed: float = 0.05  # of the background, in frame widths per second
    seed: int = 0

    @property
    def frame_times(self) -> list[float]:
        """The presentation time of each frame, in seconds."""
        frame_count = round(self.duration_s * self.fps)
        return [float(frame_index / self.fps) for frame_index in range(frame_count)]

    def get_visible_boards(self, time_s: float) -> list[Board]:
        return [board for board in self.boards if board.start_s <= time_s < board.end_s]

    def get_ground_truth(self) -> list[GroundTruthInterval]:
        """Return each run of consecutive frames that show a brand, sorted by start time.

        Assumes that no board moves out of the frame.
        """
        start_times = self.frame_times
        end_times = [*start_times[1:], float(len(start_times) / self.fps)]
        brands_by_frame = [
            {board.brand for board in self.get_visible_boards(time_s)} for time_s in start_times
        ]
        intervals = []
        for brand in sorted(set().union(*brands_by_frame)):
            start_index = 0
            for is_visible, run in groupby(brand in brands for brands in brands_by_frame):
                end_index = start_index + len(list(run))
                if is_visible:
                    start_s, end_s = start_times[start_index], end_times[end_index - 1]
                    intervals.append(GroundTruthInterval(brand, start_s, end_s))
                start_index = end_index
        return sorted(intervals, key=lambda interval: interval.start_s)

    def render_rgb(self, time_s: float = 0) -> UInt8Array:
        """Render the frame at `time_s` as a (height, width, 3) RGB image."""
        width, height = self.size
        background = draw_stadium(2 * width, height, bisect_right(self.cuts, time_s), self.seed)
        translation = np.array([[1, 0, -self.pan_speed * time_s * width], [0, 1, 0]], float)
        panned = cv2.warpAffine(background, translation, self.size, borderMode=cv2.BORDER_REFLECT)
        image = np.asarray(panned, np.uint8)
        for board in self.get_visible_boards(time_s):
            paste_board(image, board.brand, board.get_outline(time_s, self.size))
        return image

    def iter_frames(self) -> Iterator[Frame]:
        """Yield the frames in the decoder's output format, without compression artefacts."""
        for time_s in self.frame_times:
            yield Frame(time_s, float(1 / self.fps), YuvImage.from_rgb(self.render_rgb(time_s)))

    def write_video(self, path: Path, options: Mapping[str, str] | None = None) -> Path:
        """Encode the clip as H.264 with a one-second GOP, and return `path`.

        The suffix of `path` selects the container. `options` override the libx264 options.
        """
        defaults = {"preset": "ultrafast", "crf": "20", "g": str(round(self.fps)), "threads": "1"}
        with av.open(f"file:{path}", "w") as container:
            stream = container.add_stream("libx264", self.fps, {**defaults, **(options or {})})
            stream.cctx.width, stream.cctx.height = self.size
            stream.cctx.pix_fmt = "yuv420p"
            for time_s in self.frame_times:
                frame = av.VideoFrame.from_ndarray(self.render_rgb(time_s), "rgb24")
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path


def paste_board(image: UInt8Array, brand: str, outline: Outline) -> None:
    """Warp a white board with `brand`'s logo into the RGB `image`, in place.

    `outline` gives the logo's four corners in pixels, clockwise from the top left.
    """
    logo = Image.fromarray(draw_logo(brand))
    # Downscale first, because warpPerspective does not anti-alias.
    width = max(
        round(_PREFILTER_SCALE * math.dist(outline[0], outline[1])), _MIN_PREFILTER_WIDTH_PX
    )
    logo.thumbnail((width, width), Image.Resampling.LANCZOS)
    margin = round(logo.height * _BOARD_MARGIN_FRACTION) + 1
    board = Image.new("RGB", (logo.width + 2 * margin, logo.height + 2 * margin), _BOARD_COLOUR)
    board.paste(logo, (margin, margin), logo)
    # Outlines put integer coordinates at pixel corners, and OpenCV puts them at pixel centres.
    logo_corners = (_UNIT_SQUARE + 0.5) * logo.size + margin - 0.5
    homography = cv2.getPerspectiveTransform(
        logo_corners.astype(np.float32), np.array(outline, np.float32) - 0.5
    )
    size = image.shape[1], image.shape[0]
    cv2.warpPerspective(
        np.asarray(board), homography, size, image, borderMode=cv2.BORDER_TRANSPARENT
    )
