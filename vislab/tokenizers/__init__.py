"""Images to tokens and back, behind one interface."""

from vislab.tokenizers.autoencoders import FSQ, VAE, VQ, LocalFSQ
from vislab.tokenizers.base import Tokenizer
from vislab.tokenizers.patches import Patches
from vislab.tokenizers.pixels import Pixels
from vislab.tokenizers.posed import Posed
from vislab.tokenizers.pretrained import Pretrained
from vislab.tokenizers.separated import Matte, PerChannel

__all__ = [
    "FSQ",
    "VAE",
    "VQ",
    "LocalFSQ",
    "Matte",
    "Patches",
    "PerChannel",
    "Pixels",
    "Posed",
    "Pretrained",
    "Tokenizer",
]
