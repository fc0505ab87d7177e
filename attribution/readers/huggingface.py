"""Hugging Face data sets, on the hub or saved to a folder."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from attribution.core import LogError, Settings, listing, one_line
from attribution.readers.input_files import check_size, explain_errors
from attribution.readers.tables import Table, arrow_rows

_PREFIX = re.compile(r"hf://?(datasets/)?|https://huggingface\.co/datasets/")  # a Path keeps one slash of the two
_ADDRESS = re.compile(r"(?P<repo>[\w.-]+/[\w.-]+)(@(?P<revision>[^/]+))?(/(?P<part>.+?))?/?")
_FILE_PAGE = re.compile(r"(blob|resolve)/(?P<revision>[^/]+)/(?P<part>.+)")
_FILE = re.compile(r".+\.(jsonl?|ndjson|parquet|csv|tsv|txt|log|zip|eval|tar|gz|tgz|xz|zst)", re.IGNORECASE)
_UNREACHABLE = re.compile("Connect|Offline|Timeout|Proxy|LocalEntryNotFound")
_TEXT_FILES = {"leoxx/whowhen_pro": "data/text.jsonl"}
"""The file to read of data sets whose other parts are images and video."""


def is_address(path: str | Path) -> bool:
    return bool(_PREFIX.match(str(path)))


class DataSet(NamedTuple):
    source: str
    saved: bool = False
    """A folder that `save_to_disk` wrote, as opposed to an address on the hub."""

    def load(self, settings: Settings) -> list[tuple[str, Table | Path]]:
        """Each split as a table, or the one file that the address names, with the name to show for it."""
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the hub's library reads it when first imported
        with explain_errors(self.source, self._describe_error, Exception):
            if not self.saved:
                return list(self._from_hub(settings))
            loaded = _datasets().load_from_disk(self.source)
            return list(_splits(loaded if isinstance(loaded, dict) else {"": loaded}, self.source, settings))

    def _from_hub(self, settings: Settings) -> Iterator[tuple[str, Table | Path]]:
        address = _ADDRESS.fullmatch(_PREFIX.sub("", self.source, count=1))
        if not address:
            raise LogError(self.source, "is not a data set's address. Write hf://OWNER/NAME, or add /CONFIG or /FILE.")
        repo, within = address["repo"], _FILE_PAGE.fullmatch(address["part"] or "") or address
        revision, part = within["revision"], within["part"] or _TEXT_FILES.get(repo.casefold())
        with _connection(repo, revision) as online:
            if part and _FILE.fullmatch(part):
                yield f"hf://{repo}/{part}", _download(repo, part, revision, online, settings)
                return
            configs = _datasets().get_dataset_config_names(repo, revision=revision) if online else _cached_configs(repo)
            chosen = [name for name in configs if not part or name.casefold() == part.casefold()]
            if not chosen and not online:
                raise ConnectionError
            if not chosen:
                raise LogError(self.source, f"has no config called {part!r}. Pick from: {listing(configs, 20)}.")
            for config in chosen:
                source = f"hf://{repo}" if config == "default" else f"hf://{repo}/{config}"
                builder = _datasets().load_dataset_builder(repo, config, revision=revision)
                check_size(builder.info.download_size or 0, source, settings)
                builder.download_and_prepare()
                yield from _splits(builder.as_dataset(), source, settings)

    def _describe_error(self, error: Exception) -> str:
        """`datasets` raises the errors of several HTTP clients, so they are told apart by class name."""
        if self.saved:
            return f"is a saved data set that cannot be loaded ({one_line(str(error), 160)}). Save it again."
        if _UNREACHABLE.search(_class_names(error)):
            return (
                "cannot be fetched: the Hugging Face hub is out of reach, and there is no copy in its cache. Check the "
                "network and HF_HUB_OFFLINE, or download the files elsewhere and open their folder."
            )
        if re.search("Gated|NotFound", _class_names(error)):
            return "is not on the Hugging Face hub, or is private or gated. Check the name, and set HF_TOKEN if needed."
        return f"cannot be loaded from the Hugging Face hub ({one_line(str(error), 160)})."


@contextmanager
def _connection(repo: str, revision: str | None) -> Iterator[bool]:
    """Yield whether the hub answers. If not, put the libraries offline, as each request would retry for long."""
    from huggingface_hub import HfApi, constants

    try:
        HfApi().dataset_info(repo, revision=revision, timeout=10)
        online = True
    except Exception as error:
        if not _UNREACHABLE.search(_class_names(error)):
            raise
        online = False
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, not online
    try:
        yield online
    finally:
        constants.HF_HUB_OFFLINE = before


def _cached_configs(repo: str) -> list[str]:
    datasets, (owner, name) = _datasets(), repo.split("/")
    folder = Path(datasets.config.HF_DATASETS_CACHE, f"{owner}___{datasets.naming.camelcase_to_snakecase(name)}")
    return sorted({info.parents[2].name for info in folder.glob("*/*/*/dataset_info.json")})


def _datasets() -> Any:
    import datasets

    # Both would call hosts other than the hub: a download counter, and the service behind its viewer.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    return datasets


def _download(repo: str, name: str, revision: str | None, online: bool, settings: Settings) -> Path:
    from huggingface_hub import HfApi

    for found in HfApi().get_paths_info(repo, name, revision=revision, repo_type="dataset") if online else ():
        check_size(getattr(found, "size", 0), f"hf://{repo}/{name}", settings)
    return Path(HfApi().hf_hub_download(repo, name, repo_type="dataset", revision=revision))


def _splits(splits: dict[str, Any], source: str, settings: Settings) -> Iterator[tuple[str, Table]]:
    for name, split in splits.items():
        shown = f"{source}/{name}" if len(splits) > 1 else source
        yield shown, Table(list(arrow_rows(split.data.to_batches, shown, settings)), "parquet")


def _class_names(error: BaseException | None) -> str:
    """The names of an error's classes, and of its causes'."""
    return " ".join([*(kind.__name__ for kind in type(error).__mro__), _class_names(error.__cause__)]) if error else ""
