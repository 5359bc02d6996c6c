"""Questions put to a trained model: hooks, and the probes that are built on them."""

from vislab.probes.ablation import Ablate
from vislab.probes.adapter import Adapter
from vislab.probes.circuits import Circuits
from vislab.probes.decoding import Decode
from vislab.probes.heads import Heads
from vislab.probes.hooks import hooked, record, sites
from vislab.probes.probe import Probe
from vislab.probes.subject import Subject
from vislab.probes.tracing import Trace

__all__ = [
    "Ablate",
    "Adapter",
    "Circuits",
    "Decode",
    "Heads",
    "Probe",
    "Subject",
    "Trace",
    "hooked",
    "record",
    "sites",
]

PROBES: dict[str, type[Probe]] = {kind.name: kind for kind in (Heads, Circuits, Ablate, Decode, Trace)}
