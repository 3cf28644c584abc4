"""Streams' timelines, resources and their release, and the one rule that orders work."""
