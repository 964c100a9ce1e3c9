"""Checks what a live gateway depends on, without disturbing one that is running."""
