"""The files of OpenAI's Batch API: a request on each line going out, and a response or an error on each coming back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attribution.core import UsageError, drafted_file
from attribution.judges.catalogue import Model

Result = tuple[str, dict[str, Any]]
"""A request's name, with its response or with `{"error": ...}`."""


def write_requests(path: Path, bodies: Mapping[str, Mapping[str, Any]]) -> None:
    try:
        with drafted_file(path) as file:
            for name in sorted(bodies):
                line = {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": bodies[name]}
                file.write(json.dumps(line).encode() + b"\n")
    except OSError as error:
        raise UsageError(f"{path}: cannot be written ({error.strerror}). Give another path.") from None


def read_results(path: Path) -> dict[int, Result | None]:
    """By line number. None stands for a line that is no result."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise UsageError(f"{path}: cannot be read ({cause}). Give the batch's output file.") from None
    results = {number: _result(line) for number, line in enumerate(lines, 1) if line.strip()}
    if not any(results.values()):
        raise UsageError(f"{path}: holds no batch results. Give the output file of the Batch API, not its input.")
    return results


def is_batch_input(path: Path) -> bool:
    """Whether a file is one that `write_requests` could have written."""
    with path.open("rb") as stream:
        head = stream.read(200)
    return not head or (head.startswith(b'{"custom_id": ') and b'"method": "POST"' in head)


def batch_body(body: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """A batch gets no second try, so leave out what the model is known to refuse."""
    fitted = {"model": model.name.removeprefix(f"{model.provider}/"), **body}
    if model.facts and not model.facts.get("supports_response_schema"):
        del fitted["response_format"]
    if model.thinking:
        fitted["max_completion_tokens"] = fitted.pop("max_tokens")
    return fitted


def _result(line: str) -> Result | None:
    try:
        record = json.loads(line)
        name, body = str(record["custom_id"]), (record.get("response") or {}).get("body") or {}
        if error := record.get("error") or body.get("error"):
            return name, {"error": error}
        usable = all(isinstance(choice["message"], dict) for choice in body["choices"])
        counts = [value or 0 for key, value in (body.get("usage") or {}).items() if key.endswith("_tokens")]
        return (name, body) if usable and all(0 <= tokens < 1e9 for tokens in counts) else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
