"""`misstep` for the manual's examples: the real command, and what a user would do by hand after it."""

import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen

from attribution.cli import _with_command, main


def open_and_stop_the_dashboard(arguments):
    from tests.browser.driver import Dashboard

    dashboard = Dashboard(*arguments)
    try:
        with urlopen(dashboard.url) as page:
            assert page.status == 200
    finally:
        dashboard.stop()


def submit_the_batch(requests):
    """What OpenAI's Batch API does."""
    with Path("replies.jsonl").open("w", encoding="utf-8") as replies:
        for line in map(json.loads, requests.read_text("utf-8").splitlines()):
            call = Request(f"{os.environ['MISSTEP_API_BASE']}/chat/completions", json.dumps(line["body"]).encode())
            with urlopen(call) as reply:
                response = {"status_code": reply.status, "body": json.load(reply)}
            print(json.dumps({"custom_id": line["custom_id"], "response": response}), file=replies)


if __name__ == "__main__":
    name, *arguments = _with_command(sys.argv[1:])
    if name == "ui":
        open_and_stop_the_dashboard(arguments)
    elif "--batch-out" in arguments:
        try:
            main()
        except SystemExit as end:
            requests = Path(arguments[arguments.index("--batch-out") + 1])
            if end.code != 1 or not requests.read_text("utf-8"):  # 1 is right while verdicts are pending
                raise
            submit_the_batch(requests)
    else:
        main()
