"""Logo detection in one image. `Detector.run_detection` lists the stages of the method.

Terms used throughout the package:

- A *reference* is one enrolled image of a logo on one background colour. A brand has one or more.
- *Logo units* have their origin at the centre of a reference and give its bounding box area 1.
- A *warp* is a (2, 6) matrix that maps (1, x, y, x², xy, y²) in logo units to image pixels.
- The *size* of a reference or instance is the square root of its area, in pixels.

The papers cited are J. Revaud, M. Douze and C. Schmid, "Correlation-Based Burstiness for Logo
Retrieval" (2012), and Y. Jiang, J. Meng and J. Yuan, "Randomized Visual Phrases for Object Search"
(2012).
"""
