"""Training of the visual vocabulary and the negative set, and the file that stores them."""
