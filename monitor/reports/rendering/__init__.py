"""HTML rendering and number formatting."""
