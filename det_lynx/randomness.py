"""Random numbers that repeat from run to run, and leave the caller's own alone."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seed_of(*parts: object) -> int:
    """The same in every process, which `hash` is not."""
    return zlib.crc32(ascii(parts).encode())


@contextmanager
def seeded(seed: int = 0, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch's global generators for the CPU and `device`, and put them back afterwards."""
    gpus = [device.index] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            generator.manual_seed(seed)
        yield
