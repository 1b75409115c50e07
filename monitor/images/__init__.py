"""Reading images and logo directories, and drawing on images."""
