"""Opening the studio in the user's browser."""

import html
import os
import sys
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def opened_in_browser(url: str) -> Iterator[None]:
    """By way of a private file, since other users can read a browser's arguments, and so a token in them."""
    has_screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    with tempfile.TemporaryDirectory(prefix="det-lynx-") as folder:
        if has_screen and sys.stdout.isatty():
            page = Path(folder, "studio.html")
            page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">')
            webbrowser.open(page.as_uri())
        yield
