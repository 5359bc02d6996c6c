"""One generator with interchangeable parts. A named model is a preset of these, never a copy."""

from vislab.models.attention import Site
from vislab.models.backbone import Backbone
from vislab.models.captions import Captions
from vislab.models.conditioning import Conditioning
from vislab.models.coordinates import Coordinates
from vislab.models.heads.base import Categorical, Head, SmoothedCategorical
from vislab.models.heads.codes import Distance, SoftCategorical
from vislab.models.heads.continuous import Mixture, TokenDiffusion
from vislab.models.heads.lattice import Bitwise, Ordinal, PerDimension
from vislab.models.local import HybridBackbone, LocalBackbone
from vislab.models.noise import Noise
from vislab.models.objectives.base import Objective
from vislab.models.objectives.causal import Causal
from vislab.models.objectives.coind import CoInD
from vislab.models.objectives.denoising import Denoising
from vislab.models.objectives.jepa import Jepa
from vislab.models.objectives.masked import Masked
from vislab.models.sampling.composition import Terms
from vislab.models.sampling.settings import Sampling
from vislab.tokenizers.base import Tokens, TokenSpace

__all__ = [
    "Backbone",
    "Bitwise",
    "Captions",
    "Categorical",
    "Causal",
    "CoInD",
    "Conditioning",
    "Coordinates",
    "Denoising",
    "Distance",
    "Head",
    "HybridBackbone",
    "Jepa",
    "LocalBackbone",
    "Masked",
    "Mixture",
    "Noise",
    "Objective",
    "Ordinal",
    "PerDimension",
    "Sampling",
    "Site",
    "SmoothedCategorical",
    "SoftCategorical",
    "Terms",
    "TokenDiffusion",
    "TokenSpace",
    "Tokens",
]
