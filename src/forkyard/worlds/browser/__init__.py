"""Worlds that are played in Chromium, by pointer and keyboard."""
