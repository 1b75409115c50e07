"""Local features: DoG keypoints, RootSIFT descriptors, visual words and Hamming signatures."""
