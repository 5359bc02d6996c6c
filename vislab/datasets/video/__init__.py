"""The video datasets, and clips as files."""

from vislab.datasets.video.files import write_clip

__all__ = ["write_clip"]
