"""Shot detection, scheduling of detection frames, and tracking of logo instances."""
