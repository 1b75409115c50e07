"""Enrolment: converting logo images into the references that the detector matches."""
