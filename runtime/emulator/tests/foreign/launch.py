"""The problem sizes, and the files in which a generated kernel reaches `tests/suite/foreign.rs`."""

from dataclasses import dataclass
from pathlib import Path

ROWS, COLUMNS = 5, 200
M, N, K = 64, 128, 96


@dataclass(frozen=True)
class Launch:
    """A code object, and how to start its kernel."""

    code: bytes
    name: str
    grid: tuple[int, ...]
    workgroup: tuple[int, ...]
    dynamic_shared_bytes: int

    def save(self, folder: Path, stem: str) -> None:
        """Write `stem.hsaco` and `stem.launch`."""
        fields = [self.name, *self.grid, *self.workgroup, self.dynamic_shared_bytes]
        (folder / f"{stem}.hsaco").write_bytes(self.code)
        (folder / f"{stem}.launch").write_text(" ".join(map(str, fields)))
