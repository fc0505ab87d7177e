"""LangSmith, through `langsmith`. Its current queries are offered only as coroutines."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from attribution.integrations.platforms.base import (
    TIMEOUT,
    Annotation,
    Json,
    Platform,
    PlatformError,
    Trace,
    batches,
    public_address,
    variable,
)

_LISTED = ("ID", "TRACE_ID", "START_TIME", "END_TIME", "STATUS")
_CONTENT = (
    *("NAME", "RUN_TYPE", "ERROR", "EXTRA", "METADATA", "INPUTS", "OUTPUTS", "PARENT_RUN_IDS", "DOTTED_ORDER"),
    *("PROJECT_ID", "REFERENCE_EXAMPLE_ID", "PROMPT_TOKENS", "COMPLETION_TOKENS", "TOTAL_COST"),
)
_LONGEST_WINDOW = timedelta(days=400)
"""A query may span no more, and LangSmith keeps no trace for longer. With no start, it would span one day."""


class Langsmith(Platform):
    name, title, module = "langsmith", "LangSmith", "langsmith"
    address_variable, key_variables = "LANGSMITH_ENDPOINT", ("LANGSMITH_API_KEY", "LANGSMITH_WORKSPACE_ID")

    def connect(self) -> str:
        import asyncio

        from langsmith import Client

        logging.getLogger("langsmith").setLevel(logging.CRITICAL)  # it logs a part of the key with an error
        self._client = Client(
            variable(self.address_variable, "LANGCHAIN_ENDPOINT"),
            api_key=variable("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY"),
            timeout_ms=TIMEOUT * 1000,
            auto_batch_tracing=False,
            tracing_mode="langsmith",
            tracing_sampling_rate=1.0,  # a lower one would also drop feedback
        )
        self._loop = asyncio.Runner()
        self._scored: set[str] = set()
        return str(self._client.api_url)

    def close(self) -> None:
        self._client.close()
        self._loop.close()

    def open(self, project: str | None) -> None:
        self.project = project or variable("LANGSMITH_PROJECT", "LANGCHAIN_PROJECT") or "default"
        found = self.call(lambda: list(self._client.list_projects(name=self.project, limit=1)))
        if not found:
            raise self.no_project(self.project)
        self._id, self.link = str(found[0].id), f"{public_address(found[0].url)}/r/"

    def list_traces(self, since: datetime | None, until: datetime | None) -> Iterable[Trace]:
        traces: dict[str, Trace] = {}
        until = until or datetime.now(UTC)
        earliest = until - _LONGEST_WINDOW
        window = {"min_start_time": max(since or earliest, earliest), "max_start_time": until}
        query = {"project_ids": [self._id], "selects": [*_LISTED, "FEEDBACK_STATS"], "page_size": 1000}
        for run in self._pages(self._client.runs.query, **query, **window):
            trace = traces.setdefault(run.trace_id, Trace(run.trace_id, run.start_time, top=run.trace_id))
            trace.start, trace.spans[run.id] = min(trace.start, run.start_time), f"{run.end_time} {run.status}"
            trace.has_error |= run.status == "ERROR"
            self._scored |= {run.id} if run.feedback_stats else set()
        return traces.values()

    def add_scores(self, traces: Sequence[Trace]) -> None:
        owners = {run: trace for trace in traces for run in (trace.id, *self._scored.intersection(trace.spans))}
        for ids in batches(list(owners), 100):
            for feedback in self.call(lambda ids: list(self._client.list_feedback(run_ids=ids)), ids):
                owners[str(feedback.run_id)].scores.append(feedback.model_dump(mode="json", exclude_none=True))

    def fetch(self, traces: Sequence[Trace]) -> Iterator[tuple[Trace, Json, int]]:
        query = {"project_id": self._id, "selects": [*_LISTED, *_CONTENT], "page_size": 100}
        for trace in traces:
            found = self._pages(self._client.traces.list_runs, trace_id=trace.id, **query)
            runs = [run.to_dict(mode="json", warnings=False) | {"session_name": self.project} for run in found]
            yield trace, {"runs": runs, "feedback": trace.scores}, len(runs)

    def _pages(self, request: Callable[..., Any], **query: Any) -> Iterator[Any]:
        async def next_page() -> Any:
            return await request(**query)

        while True:
            page = self.call(lambda: self._loop.run(next_page()))
            yield from page.items or ()
            if not page.next_cursor:
                return
            query["cursor"] = page.next_cursor

    def read_annotation(self, record: Json) -> Annotation:
        author = record.get("feedback_source", {}).get("metadata", {}).get("pushed_by")
        label, text = str(record.get("value", "")), record.get("comment", "")
        return Annotation(record["key"], record["run_id"], label, text, author, record)

    def write(self, trace: Trace, annotation: Annotation, old: Annotation | None) -> None:
        """The id follows from the span, so feedback that the list does not show yet is found by its conflict."""
        key = old.record["id"] if old else uuid5(NAMESPACE_URL, f"{annotation.name}/{annotation.span}")
        content = {"value": annotation.label, "comment": annotation.text}
        if not old:
            try:
                self.call(
                    self._client.create_feedback,
                    annotation.span,
                    annotation.name,
                    feedback_id=key,
                    trace_id=trace.id,
                    session_id=self._id,
                    source_info={"pushed_by": annotation.author},
                    extend_trace_retention=False,  # the longer retention is charged for
                    stop_after_attempt=1,
                    **content,
                )
                return
            except PlatformError as error:
                if error.status != 409:
                    raise
        self.call(self._client.update_feedback, key, **content)

    def delete(self, trace: Trace, old: Annotation) -> None:
        self.call(self._client.delete_feedback, old.record["id"])
