"""The tests of the test driver, which is in dynacuda/testing. See docs/testing.md."""
