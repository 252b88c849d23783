"""Helpers that know nothing about captioning."""
