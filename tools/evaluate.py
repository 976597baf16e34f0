#!/usr/bin/env python3
"""The same as `det-lynx evaluate`."""

from _launch import launch

if __name__ == "__main__":
    launch("evaluate")
