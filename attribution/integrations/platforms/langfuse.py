"""Langfuse, through the API client of `langfuse`, which starts no tracer. A pair of keys belongs to one project."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from attribution.core import UsageError, digest, one_line
from attribution.integrations.platforms.base import TIMEOUT, Annotation, Json, Platform, PlatformError, Trace, variable
from attribution.readers.traces.langfuse import JUDGE_ENVIRONMENT

_FIELDS = "core,basic,time,io,metadata,model,usage,trace_context"
_CUT_AT = 200
"""The length to which a value in the metadata is cut, unless its key is asked for."""
_ONCE = {"max_retries": 0}


class Langfuse(Platform):
    name, title, module = "langfuse", "Langfuse", "langfuse"
    address_variable, key_variables = "LANGFUSE_BASE_URL", ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
    keys_choose_project = True

    def connect(self) -> str:
        import httpx
        from langfuse.api import LangfuseAPI

        public, secret = map(variable, self.key_variables)
        if not public or not secret:
            raise UsageError("Set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY to the keys of your Langfuse project.")
        url = (variable(self.address_variable, "LANGFUSE_HOST") or "https://cloud.langfuse.com").rstrip("/")
        self._http = httpx.Client(timeout=TIMEOUT, follow_redirects=True)
        self._api = LangfuseAPI(base_url=url, username=public, password=secret, httpx_client=self._http)
        self._long_keys: set[str] = set()
        return url

    def close(self) -> None:
        self._http.close()

    def open(self, project: str | None) -> None:
        found = self.call(lambda: self._api.projects.get(request_options=_ONCE).data[0])
        if project and project not in (found.name, found.id):
            raise UsageError(f"The Langfuse keys are those of the project {found.name!r}. Set those of {project!r}.")
        self.project, self.link = found.name, f"{self.address}/project/{found.id}/traces/"

    def list_traces(self, since: datetime | None, until: datetime | None) -> Iterable[Trace]:
        traces: dict[str, Trace] = {}
        window = {"from_start_time": since, "to_start_time": until}
        for span in self._pages(self._api.observations.get_many, fields="core,basic,time", limit=1000, **window):
            if span.trace_id and span.environment != JUDGE_ENVIRONMENT:
                trace = traces.setdefault(span.trace_id, Trace(span.trace_id, span.start_time))
                trace.start = min(trace.start, span.start_time)
                trace.spans[span.id] = f"{span.end_time} {span.updated_at}"
                trace.has_error |= span.level == "ERROR"
        return traces.values()

    def add_scores(self, traces: Sequence[Trace]) -> None:
        owners = {key: trace for trace in traces for key in (trace.id, *trace.spans)}
        ids = ",".join(trace.id for trace in traces)
        for score in self._pages(self._api.scores.get_many, trace_id=ids, fields="details,subject", limit=100):
            subject = score.subject
            if trace := subject and owners.get(getattr(subject, "trace_id", None) or subject.id):
                trace.scores.append(_as_json(score))

    def fetch(self, traces: Sequence[Trace]) -> Iterator[tuple[Trace, Json, int]]:
        wanted = {"type": "stringOptions", "column": "traceId", "operator": "any of", "value": [t.id for t in traces]}
        query = {"fields": _FIELDS, "filter": json.dumps([wanted]), "limit": 1000}
        while True:
            expanded = ",".join(sorted(self._long_keys)) or None
            found = list(self._pages(self._api.observations.get_many, **query, expand_metadata=expanded))
            cut = {key for span in found for key, value in (span.metadata or {}).items() if len(str(value)) >= _CUT_AT}
            if cut <= self._long_keys:
                break
            self._long_keys |= cut
        spans = defaultdict(list)
        for span in sorted(found, key=lambda span: (span.start_time, span.id)):
            spans[span.trace_id].append(_as_json(span))
        for trace in traces:
            yield trace, {"data": spans[trace.id], "scores": trace.scores}, len(spans[trace.id])

    def _pages(self, request: Callable[..., Any], **query: Any) -> Iterator[Any]:
        """A page may be empty though more follow."""
        cursor = None
        while True:
            page = self.call(request, **query, cursor=cursor, request_options=_ONCE)
            yield from page.data
            if not (cursor := page.meta.cursor):
                return

    def read_annotation(self, record: Json) -> Annotation:
        span = record["subject"]["id"] if record["subject"]["kind"] == "observation" else None
        author = (record.get("metadata") or {}).get("pushed_by")
        return Annotation(record["name"], span, str(record["value"]), record.get("comment") or "", author, record)

    def write(self, trace: Trace, annotation: Annotation, old: Annotation | None) -> None:
        """A new score may not be listed for minutes. Sent again with the same id and time, it replaces the first."""
        from langfuse.api import CreateScoreRequest

        score = CreateScoreRequest(
            id=old.record["id"] if old else f"misstep-{digest(trace.id, annotation.name, annotation.span)}",
            timestamp=datetime.fromisoformat(old.record["timestamp"]) if old else trace.start,
            trace_id=trace.id,
            observation_id=annotation.span,
            name=annotation.name,
            data_type="CATEGORICAL",
            value=annotation.label,
            comment=annotation.text,
            metadata={"pushed_by": annotation.author},
        )
        answer = self.call(self._api.scores.create, request=[score], request_options=_ONCE)
        if errors := getattr(answer, "errors", None):
            raise PlatformError(f"Langfuse refused the score for trace {trace.id}: {one_line(errors[0].message, 200)}")

    def delete(self, trace: Trace, old: Annotation) -> None:
        self.call(self._api.scores.delete, old.record["id"], request_options=_ONCE)


def _as_json(model: Any) -> Json:
    """With the API's own names."""
    value: Json = json.loads(model.json())
    return value
