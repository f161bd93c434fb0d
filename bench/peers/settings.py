"""What the flags chose."""

from argparse import Namespace
from pathlib import Path


class Settings(Namespace):
    sections: list[str]
    rows: list[str] | None  # None is all
    types: list[str] | None  # None is the section's own choice
    peers: list[str]
    effort: float
    chart: Path
    verbose: bool

    def wants(self, row: str) -> bool:
        return self.rows is None or row in self.rows
