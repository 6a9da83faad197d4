"""wavefuse's side: its command, in a process that stays open."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from timing import DEVICE, FailedError
from torch import Tensor

from unseen.case import Case


@dataclass(frozen=True)
class Variant:
    """One way to run wavefuse."""

    label: str
    # The program of batch.rs.
    program: Path
    has_free_sizes: bool = False
    flags: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict, hash=False)


class Batch:
    """Runs a variant's commands. Its caches are in `folder`, and so start empty."""

    def __init__(self, variant: Variant, folder: Path) -> None:
        self.variant = variant
        cache = folder / "cache" / variant.label
        self.environment = os.environ | variant.environment | {"XDG_CACHE_HOME": str(cache)}
        self.process: subprocess.Popen[str] | None = None

    def command(self, name: str, case: Case, model: Path, *more: str) -> Any:
        """Gives the report. The inputs lie beside the model."""
        sizes = [] if self.variant.has_free_sizes else [f"--dim={it}={size}" for it, size in case.sizes.items()]
        report, inputs = model.with_name("report.json"), model.with_name("inputs.safetensors")
        files = [f"--inputs={inputs}", f"--report={report}"]
        self.send([name, str(model), f"--device={DEVICE}", *files, *sizes, *self.variant.flags, *more])
        return json.loads(report.read_text(encoding="utf-8"))

    def outputs(self, case: Case, model: Path) -> list[Tensor]:
        path = model.with_name("outputs.safetensors")
        self.command("run", case, model, f"--outputs={path}")
        outputs = load_file(path, device=DEVICE)
        path.unlink()
        return [outputs[name] for name in sorted(outputs)]

    def send(self, arguments: list[str]) -> None:
        if self.process is None:
            self.process = subprocess.Popen(
                [self.variant.program, DEVICE], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT, env=self.environment, text=True,
            )  # fmt: skip
        assert self.process.stdin and self.process.stdout
        print(json.dumps(arguments), file=self.process.stdin, flush=True)
        printed = []
        for line in self.process.stdout:
            if line == "<ok>\n":
                return
            if line == "<failed>\n":
                break
            printed.append(line.strip())
        # A kernel's fault spoils its process, so the next command gets a new one.
        self.close()
        raise FailedError(" ".join(printed[-5:]) or "wavefuse ended without a message")

    def close(self) -> None:
        if self.process:
            self.process.communicate()
        self.process = None
