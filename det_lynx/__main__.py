"""`python -m det_lynx`, which is what `torchrun -m` and `accelerate launch -m` start."""

from det_lynx.cli import main

main()
