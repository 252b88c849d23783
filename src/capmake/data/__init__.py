"""Annotations, their media files and their splits."""
