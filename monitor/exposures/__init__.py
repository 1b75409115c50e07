"""Segments, their aggregation into exposures, and interval arithmetic."""
