"""Handles that own their resources, order work across streams and check their arguments."""
