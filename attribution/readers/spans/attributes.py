"""OpenTelemetry's attributes: typed values to plain ones, and flattened keys back to lists and objects."""

from typing import Any

from attribution.readers.decoding.parse import decoded
from attribution.readers.fields import Record, as_int, as_text


def read_attributes(value: Any) -> dict[str, Any]:
    """From a map, which may be nested, or a list of keys and typed values."""
    value = decoded(value)
    if isinstance(value, list):
        pairs = (Record(item) for item in value)
        return {as_text(pair.get("key")).casefold(): any_value(pair.get("value")) for pair in pairs}
    flat = {}
    stack = [(str(key).casefold(), item) for key, item in Record(value).raw.items()][::-1]
    while stack:
        key, item = stack.pop()
        flat[key] = item
        if isinstance(item, dict) and key.count(".") < 3:
            stack += [(f"{key}.{inner}".casefold(), part) for inner, part in item.items()]
    return flat


def any_value(value: Any) -> Any:
    if not isinstance(value, dict) or len(value) > 1:
        return value
    kind, inner = next(iter(value.items()), ("value", None))
    if not str(kind).casefold().endswith("value"):
        return value
    if not isinstance(inner, dict):
        return inner
    items = Record(inner).items("values")
    if kind.casefold().startswith("array"):
        return [any_value(item) for item in items]
    return {as_text(Record(item).get("key")): any_value(Record(item).get("value")) for item in items}


def rebuilt(attributes: dict[str, Any], prefix: str) -> Any:
    """Rebuild what was flattened into attributes such as `prefix.0.role`, or return it if it never was."""
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            _plant(tree, key.removeprefix(f"{prefix}."), value)
    return _with_lists(tree) or _unflattened(decoded(attributes.get(prefix)))


def _plant(tree: dict[str, Any], path: str, value: Any) -> None:
    *folders, leaf = path.split(".", 16)
    for folder in folders:
        if not isinstance(tree.get(folder), dict):
            tree[folder] = {}
        tree = tree[folder]
    tree.setdefault(leaf, dict(value) if isinstance(value, dict) else value)


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    numbered = {number: item for key, item in value.items() if (number := as_int(key)) is not None}
    if numbered:
        return [_with_lists(numbered[number]) for number in sorted(numbered)]
    return {key: _with_lists(item) for key, item in value.items()}


def _unflattened(value: Any, depth: int = 0) -> Any:
    """Phoenix rebuilds the lists, but leaves keys such as `message.role` in them."""
    if depth > 6 or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_unflattened(item, depth + 1) for item in value]
    tree: dict[str, Any] = {}
    for key, item in value.items():
        _plant(tree, str(key), _unflattened(item, depth + 1) if isinstance(item, list) else item)
    return tree
