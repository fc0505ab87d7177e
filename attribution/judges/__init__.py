"""The only code that talks to a model: questions, fitting a log to a context, caching, retries and the budget."""

from attribution.judges.batch_files import is_batch_input
from attribution.judges.budget import Meter
from attribution.judges.catalogue import destination, warm_up
from attribution.judges.connection import check_connection
from attribution.judges.deferred import Deferred
from attribution.judges.embedding import embed
from attribution.judges.errors import Cancelled, ModelError, Pending
from attribution.judges.judge import Judge
from attribution.judges.masking import mask
from attribution.judges.questions import (
    NONE,
    YES_OR_NO,
    Answer,
    Ask,
    Choice,
    Mode,
    Percent,
    Phrase,
    PickStep,
    Prose,
    Question,
    State,
    StepNumber,
    Write,
    list_of,
)
from attribution.judges.service import Service
from attribution.judges.templates import Templates

__all__ = [
    "NONE",
    "YES_OR_NO",
    "Answer",
    "Ask",
    "Cancelled",
    "Choice",
    "Deferred",
    "Judge",
    "Meter",
    "Mode",
    "ModelError",
    "Pending",
    "Percent",
    "Phrase",
    "PickStep",
    "Prose",
    "Question",
    "Service",
    "State",
    "StepNumber",
    "Templates",
    "Write",
    "check_connection",
    "destination",
    "embed",
    "is_batch_input",
    "list_of",
    "mask",
    "warm_up",
]
