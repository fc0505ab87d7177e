"""A coding agent's own folder gives one run for each session, and nothing else."""

import pytest

from tests.readers.coding_agents import test_codex, test_gemini_cli, test_pi
from tests.readers.logs import RUN, opened

CREDENTIALS = {"access_token": "secret"}
HISTORY = [
    {"sessionId": "s", "type": "user", "message": "Count."},
    {"sessionId": "s", "type": "user", "message": "Go."},
]
FOLDERS = {
    ".codex": {
        "sessions/2026/03/01/rollout-p.jsonl": [test_codex.meta(), test_codex.says("user", "Count.")],
        "history.jsonl": [{"session_id": "p", "ts": 1772359200, "text": "Count."}],
        "auth.json": CREDENTIALS,
        "log/codex-tui.log": "user: Count.\nassistant: 12.",
    },
    ".gemini": {
        "tmp/a/chats/session-2026-03-01T10-00-abcd1234.jsonl": [
            test_gemini_cli.HEADER,
            test_gemini_cli.user("1", "Count."),
        ],
        "tmp/a/chats/session-2026-03-01T10-00-abcd1234.json": test_gemini_cli.HEADER,
        "tmp/a/checkpoint-first.json": [{"role": "user", "parts": [{"text": "Count."}]}],
        "tmp/a/logs.json": HISTORY,
        "tmp/b/logs.json": HISTORY,
        "oauth_creds.json": CREDENTIALS,
    },
    ".pi/agent": {
        "sessions/--w--/2026-03-01T10-00-00-000Z_s.jsonl": test_pi.linear(test_pi.user("Count.")),
        "auth.json": CREDENTIALS,
    },
}


@pytest.mark.parametrize("tool", FOLDERS)
@pytest.mark.parametrize("is_a_copy", [False, True])
def test_only_sessions_are_read_and_a_copy_may_hold_other_logs(save, tmp_path, tool, is_a_copy):
    name = "copy" if is_a_copy else tool
    for path, content in (FOLDERS[tool] | {"other.json": RUN}).items():
        save(content, f"{name}/{path}")
    runs, result = opened(tmp_path / "logs" / name)
    assert sorted(run.task for run in runs) == ([RUN["task"], "Count."] if is_a_copy else ["Count."])
    assert (result.problems, result.not_logs, result.skipped) == ([], [], 0)
