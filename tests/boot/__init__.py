"""Tests that boot a guest. The tests of one file share their guests, and run in order."""
