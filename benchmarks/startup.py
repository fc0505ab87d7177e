"""`misstep attribute` on one file against `import streamlit, pandas`, and the heavy libraries that it imports."""

import os
import subprocess
import sys
import tempfile

from benchmarks.timing import Report, best_of
from tests.support import COMMAND, SAMPLES

HEAVY = {"streamlit", "pandas", "litellm", "datasets"}


def main() -> None:
    with tempfile.TemporaryDirectory() as home:

        def run(*command: str, **variables: str) -> str:
            env = os.environ | {"MISSTEP_HOME": home} | variables
            return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stderr

        attribute = [*COMMAND, "attribute", str(SAMPLES / "1-trip-budget.json")]
        profile = run(*attribute, PYTHONPROFILEIMPORTTIME="1")
        ours, theirs = best_of(lambda: run(*attribute), lambda: run(sys.executable, "-c", "import streamlit, pandas"))
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in profile.splitlines()}
    report = Report()
    report.ratio("misstep attribute on one file", ours, theirs, 1.5)
    heavy = ", ".join(sorted(imported & HEAVY)) or "none"
    report.check(f"it imports of {', '.join(sorted(HEAVY))}: {heavy}", "pydantic" in imported and heavy == "none")
    report.finish()


if __name__ == "__main__":
    main()
