"""Normalize captions for metrics, and convert between text and token ids."""
