"""Find known brand logos in live broadcasts and video archives.

    import monitor

    logos = monitor.load_logos("logos/")
    for exposure in monitor.scan("match.mp4", logos):
        print(exposure.brand, exposure.start_s, exposure.end_s)
    detections = monitor.detect("photo.jpg", logos)

Public names are imported lazily, so that `logo-monitor --help` does not load NumPy or OpenCV.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.api import Logos, detect, load_logos, scan
    from monitor.config import Settings
    from monitor.errors import InputError, MonitorError, UsageError
    from monitor.records import Detection, Exposure
else:

    def __getattr__(name):
        # In ascending order of import time.
        for module_name in ("errors", "config", "records", "api") if name in __all__ else ():
            if attribute := getattr(import_module(f"monitor.{module_name}"), name, None):
                return attribute
        raise AttributeError(f"module 'monitor' has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "Detection",
    "Exposure",
    "InputError",
    "Logos",
    "MonitorError",
    "Settings",
    "UsageError",
    "detect",
    "load_logos",
    "scan",
]
