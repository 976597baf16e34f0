#!/usr/bin/env python3
"""The same as `det-lynx classify`."""

from _launch import launch

if __name__ == "__main__":
    launch("classify")
