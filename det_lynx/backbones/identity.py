"""Which base a task belongs to."""

from det_lynx.config import Settings


class Preprocessing(Settings):
    """Every view is stretched to a square with bicubic resampling, then normalised."""

    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class BaseIdentity(Settings):
    name: str  # a model hub id or a folder
    revision: str | None  # the hub commit, so that a later upload cannot strand a task
    fingerprint: str  # SHA-256 of the weights file
    preprocessing: Preprocessing

    def matches(self, other: "BaseIdentity") -> bool:
        return (self.fingerprint, self.preprocessing) == (other.fingerprint, other.preprocessing)

    def __str__(self) -> str:
        return f"{self.name} ({self.fingerprint[:12]})"
