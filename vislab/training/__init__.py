"""Lightning modules for tokenizers and generators, and their data module."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that loading a run does not import Lightning.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
