"""Runs a det-lynx command from a checkout, in the environment that `make setup` built if there is one."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def launch(command: str) -> None:
    python = ROOT / ".venv" / "bin" / "python"
    built = {(ROOT / name).resolve() for name in (".venv", ".venv-detectron2")}
    if python.exists() and Path(sys.prefix).resolve() not in built:
        os.execv(python, [str(python), *sys.argv])
    sys.path.insert(0, str(ROOT))
    from det_lynx.cli import main

    main([command, *sys.argv[1:]])
