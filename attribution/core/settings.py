"""Settings, read from `MISSTEP_*` variables."""

from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from attribution.core.errors import UsageError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MISSTEP_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: user_data_path("misstep", appauthor=False))
    """The workspace folder."""
    author: str | None = None
    """The name on corrections; the login name by default."""
    max_file_mb: PositiveFloat = 512
    max_steps: PositiveInt = 50_000
    max_nesting: PositiveInt = 200


def load_settings(**given: object) -> Settings:
    """Read the settings. Those `given`, unless None, outrank the variables."""
    chosen = {name: value for name, value in given.items() if value is not None}
    try:
        return Settings(**chosen)  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        where = name if name in chosen else f"MISSTEP_{name.upper()}"
        raise UsageError(f"{where} cannot be {problem['input']!r}: {problem['msg'].lower()}.") from None
