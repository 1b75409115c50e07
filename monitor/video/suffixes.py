"""File name suffixes that are treated as video."""

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".ismv", ".mj2"}
    | {".ts", ".m2ts", ".mts", ".m2t", ".trp", ".tp", ".mpg", ".mpeg", ".vob", ".mod", ".tod"}
    | {".mkv", ".webm", ".avi", ".divx", ".flv", ".wmv", ".asf", ".wtv", ".ogv", ".rm", ".rmvb"}
    | {".mxf", ".gxf", ".lxf", ".dv", ".dif", ".nut", ".y4m", ".ivf"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg"}
)
PLAYLIST_SUFFIXES = frozenset({".m3u8", ".m3u"})
"""A playlist opens other files, so it is read only if named explicitly, not in a directory scan."""
