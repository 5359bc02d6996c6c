"""How a Trainer writes and reads checkpoints."""

from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import TorchCheckpointIO

from vislab.runtime import load_tensors, save_tensors


class AtomicCheckpointIO(TorchCheckpointIO):
    """A kill or a full disk leaves the earlier file whole, and a damaged file is named as such."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        save_tensors(Path(path), checkpoint)

    def load_checkpoint(
        self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> dict[str, Any]:
        try:
            return super().load_checkpoint(path, map_location, weights_only)
        except (RuntimeError, EOFError, OSError):
            if Path(path).is_file():
                load_tensors(Path(path))  # which says what is wrong
            raise
