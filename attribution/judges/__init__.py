"""The only code that talks to a model: questions, fitting a log to a context, caching, retries and the budget.

The modules that ask a model (`judge`, `batch_and_paste`) are not imported here, as most commands do not need them.
"""

from attribution.judges.budget import Meter
from attribution.judges.masking import MASK, mask, without_invisible
from attribution.judges.models import (
    EXAMPLE_MODELS,
    count_tokens,
    destination,
    ollama_models,
    providers_with_keys,
    warm_up,
)
from attribution.judges.questions import (
    YES_OR_NO,
    Answer,
    Cancelled,
    Choice,
    Example,
    LongText,
    Mode,
    ModelError,
    Pending,
    Percent,
    PickStep,
    Query,
    ShortText,
    State,
    StepNumber,
    Write,
    list_of,
)
from attribution.judges.templates import Templates
