"""What the flags chose."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    rows: list[str] | None  # None is all
    types: list[str] | None  # None is the section's own choice
    peers: list[str]
    effort: float
    chart: Path
    verbose: bool

    def wants(self, row: str) -> bool:
        return self.rows is None or row in self.rows
