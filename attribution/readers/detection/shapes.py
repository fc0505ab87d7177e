"""Telling from a JSON value's shape whether it is worth searching, and whether it only looks like a log."""

from itertools import islice
from typing import Any

from attribution.readers.drafting.conversation import LISTS
from attribution.readers.drafting.draft import Draft
from attribution.readers.fields import Record, as_text


def are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def may_hold_runs(value: Any) -> bool:
    """Settings files are full of lists of names and values, which no wrapper makes a conversation."""
    if isinstance(value, dict):
        return any(isinstance(item, dict | list) or "\n" in as_text(item) for item in islice(value.values(), 200))
    if not isinstance(value, list) or not value:
        return False
    first = Record(value[0])
    is_nested = any(isinstance(first.get(key), list) for key in (*LISTS, "traj", "events", "spans"))
    is_a_list_of_lists = isinstance(value[0], list) and may_hold_runs(value[0])
    return is_nested or is_a_list_of_lists or first.has("role", "speaker", "agent", "content", "type", "span_id")


def only_looks_plain(value: Any, draft: Draft, named: bool) -> bool:
    """The plain format takes any record with a name and a value, and much data that is no log has those."""
    if isinstance(value, dict):  # a line of JSON Lines by itself, or a file of settings
        return not named and not Record(value).has(*LISTS, "speaker", "agent", "content", "message")
    first, speakers = Record(value[0]), [row.agent for row in draft.rows]
    if not first.has("name", "author", "source") or first.has("speaker", "agent", "agent_name", "role", "sender"):
        return False
    if first.has("content", "message") or not first.has("value", "body", "text"):
        return False
    takes_turns = len(set(speakers)) < len(speakers)
    return first.has("value") or not (named or takes_turns)
