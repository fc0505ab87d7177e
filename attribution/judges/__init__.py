"""The only code that talks to a model: questions, fitting a log to a context, caching, retries and the budget."""

from attribution.judges.batch import Deferred, is_batch_input
from attribution.judges.budget import Meter
from attribution.judges.client import embed
from attribution.judges.judge import AnswerCache, Judge, MemoryCache, ModelService, check_connection
from attribution.judges.masking import mask
from attribution.judges.models import destination, warm_up
from attribution.judges.questions import (
    NONE,
    YES_OR_NO,
    Answer,
    Cancelled,
    Choice,
    LongText,
    Mode,
    ModelError,
    Pending,
    Percent,
    PickStep,
    Query,
    Question,
    ShortText,
    State,
    StepNumber,
    Write,
    list_of,
)
from attribution.judges.templates import Templates
