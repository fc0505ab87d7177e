"""The ways in which a question can go unanswered. The runner turns each into a verdict that blames nobody."""

from attribution.core import MisstepError


class ModelError(MisstepError):
    """The model or its server failed."""


class Unreadable(ModelError):
    """A reply that does not answer the question. The message completes "The reply ..."."""


class CutOff(Unreadable):
    """A reply that ran into its limit of tokens."""


class Overflow(ModelError):
    """A request that is longer than the server takes."""


class Pending(MisstepError):
    """The answer is still to come: it was deferred, or the budget is spent. Running again goes on from here."""


class Cancelled(Exception):
    """The user stopped the work. No verdict comes of it."""
