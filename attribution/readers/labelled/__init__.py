"""Public data sets whose labels need more than the Who&When keys."""

from collections.abc import Callable

from attribution.readers.drafting.document import Document
from attribution.readers.drafting.draft import Draft
from attribution.readers.labelled import aegis, agentprocessbench, tracertraj, whowhen_pro

FORMATS: dict[str, Callable[[Document], list[Draft]]] = {
    "aegis": aegis.read,
    "agentprocessbench": agentprocessbench.read,
    "whowhen_pro": whowhen_pro.read,
    "tracertraj": tracertraj.read,
}
