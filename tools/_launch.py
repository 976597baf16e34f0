"""Runs a det-lynx command from a checkout, in the environment that `make setup` built if there is one."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def launch(command: str) -> None:
    environment = ROOT / ".venv"
    python = environment / "bin" / "python"
    if python.exists() and Path(sys.prefix).resolve() != environment.resolve():
        os.execv(python, [str(python), *sys.argv])
    sys.path.insert(0, str(ROOT))
    from det_lynx.cli import main

    main([command, *sys.argv[1:]])
