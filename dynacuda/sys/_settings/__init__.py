"""Pins and paths, from `configure`, the environment and the config file."""
