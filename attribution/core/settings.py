"""Settings, read from `MISSTEP_*` variables."""

import json
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError
from pydantic.types import NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from attribution.core.errors import UsageError

Share = Annotated[float, Field(ge=0, le=1)]
USUAL_EXAMPLES = 6
"""What `examples=true` means."""
ONLY_VARIABLES = {"home", "database_url", "author", "max_file_mb", "max_steps", "max_nesting"}


def _from_json(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def _from_switch(value: object) -> object:
    switches = dict.fromkeys(("true", "yes", "on"), USUAL_EXAMPLES) | dict.fromkeys(("false", "no", "off"), 0)
    return switches.get(str(value).casefold(), value)


class Options(BaseModel):
    """The settings that change what a method answers."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    all_steps: bool = False
    """Let `step-by-step` and `hybrid` judge the steps of users and tools, and bookkeeping, too."""
    ascon_hints: bool = False
    """Give `all-at-once` the scores of `ascon`."""
    ascon_graph: Literal["observed", "blade"] = "observed"
    """The graph that `ascon` reads."""
    blade_threshold: Annotated[float, Field(ge=0.01, le=1)] = 0.3
    """The probability from which a relation becomes an edge."""
    blade_sources: Annotated[int, Field(ge=1, le=10)] = 2
    """The most handoffs audited for one step."""
    blade_audit: Literal["dependency", "all", "recent"] = "dependency"
    """Audit each step's inferred sources, every earlier step, or the most recent ones."""
    blade_graph: Literal["full", "none", "edges", "no-breaches", "breaches", "shuffled"] = "full"
    """What the diagnosis is shown of the blame graph."""
    cascade_threshold: Share = 0.45
    """The confidence at which `cascade` stops."""
    cascade_filter: Literal["unsure", "rule-fired"] = "unsure"
    """Which runs `cascade` sends to the model."""
    investigate_rounds: Annotated[int, Field(ge=2, le=40)] = 8
    """The most calls that `investigate` makes, the one for its verdict included."""
    replay_suspects: Annotated[int, Field(ge=1, le=20)] = 3
    """How many steps `replay` tests."""
    replay_trials: Annotated[int, Field(ge=1, le=100)] = 3
    """How often each suspect is replayed repaired, and how often unchanged."""


class Settings(BaseSettings, Options):
    model_config = SettingsConfigDict(
        env_prefix="MISSTEP_", env_ignore_empty=True, frozen=True, allow_inf_nan=False, enable_decoding=False
    )

    home: Path = Field(default_factory=lambda: user_data_path("misstep", appauthor=False))
    """The workspace folder."""
    database_url: SecretStr | None = None
    """A PostgreSQL database that replaces the SQLite file."""
    author: str | None = None
    """The name on corrections; the login name by default."""
    max_file_mb: PositiveFloat = 512
    """The largest file that is read, packed or unpacked."""
    max_steps: PositiveInt = 50_000
    """The most steps in a run."""
    max_nesting: PositiveInt = 200
    """The most levels of lists and objects in a log."""

    model: str | None = None
    """As litellm names it. No model is called unless this is set."""
    api_base: str | None = None
    model_kind: Literal["auto", "chat", "decision"] = "auto"
    """Which kind of model it is, if litellm does not list it."""
    context_tokens: Annotated[int, Field(ge=1024)] | None = None
    """The tokens that a request and its reply may take together; by default, what the catalogue says."""
    reply_tokens: PositiveInt | None = None
    """The most tokens that a reply may take, reasoning included; by default, as many as the model turns out to need."""
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    """How hard a reasoning model thinks; by default, its provider decides."""
    max_cost: Annotated[float, Field(ge=0)] | None = None
    max_calls: NonNegativeInt | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    timeout: PositiveFloat = 180
    """Seconds to wait for one reply."""
    with_reference: bool = False
    examples: Annotated[int, Field(ge=0, le=20), BeforeValidator(_from_switch)] = 0
    """How many similar corrected or labelled runs a model is shown. Parts of their text are sent to it."""
    prompts: Path | None = None
    """A folder of templates that replace the built-in ones of the same name."""
    mask_secrets: bool = True
    """Mask what looks like a credential in prompts and reports."""

    fuse_stored: bool = False
    """Let `fused` combine the verdicts that are stored already, and ask no model."""
    replay: str | Callable[..., Any] | None = None
    """The function that re-runs the user's system, or its name as `module:function`."""
    replay_timeout: PositiveFloat = 300
    """Seconds for one trial."""
    replay_fixes: Annotated[dict[NonNegativeInt, str], BeforeValidator(_from_json)] = {}
    """Corrected messages by step. With these, `replay` tries only those steps and asks no model."""
    plugins: str = ""
    """Modules that register methods, with commas between them."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Only arguments and variables. The sources that read files are not used, and would double the time."""
        return init_settings, env_settings

    def for_workers(self) -> Self:
        """Without the secrets, functions and local files that only the launching process needs."""
        return self.model_copy(update={"database_url": None, "replay": None, "prompts": None})


def load_settings(**given: object) -> Settings:
    """Read the settings. Those `given`, unless None, override the variables."""
    for name in given.keys() - Settings.model_fields.keys():
        close = get_close_matches(name, Settings.model_fields, 3, 0.5) or Settings.model_fields
        raise UsageError(f"No setting is called {name!r}. Did you mean {' or '.join(close)}?")
    chosen = {name: value for name, value in given.items() if value is not None}
    for name in chosen.keys() & ONLY_VARIABLES:
        raise UsageError(f"{name} holds for a whole process. Set it with the variable MISSTEP_{name.upper()}.")
    try:
        return Settings(**chosen)  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        where = name if name in chosen else f"MISSTEP_{name.upper()}"
        raise UsageError(f"{where} cannot be {problem['input']!r}: {problem['msg'].lower()}.") from None
