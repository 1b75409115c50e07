"""The on-disk index of frame features, used to search scanned footage for new logos."""
