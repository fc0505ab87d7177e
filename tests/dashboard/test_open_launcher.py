"""How any page opens the launcher on some runs."""

import pytest
from streamlit.testing.v1 import AppTest

from tests.judges.runs import planted_file
from tests.support import misstep, records


def page(run_ids, paste):
    import streamlit as st

    from dashboard.views.launcher import launcher_dialogs, open_launcher
    from dashboard.views.paste import open_paste

    if st.button("Ask a model"):
        open_paste(run_ids, ["binary-search"]) if paste else open_launcher(run_ids)
    launcher_dialogs()


@pytest.mark.parametrize("paste", [False, True])
def test_it_opens_on_the_given_runs_and_methods(paste, tmp_path):
    logs = [planted_file(tmp_path / f"{name}.json") for name in ("one", "two")]
    run_ids = [verdict["id"] for verdict in records(misstep("attribute", *logs, "--json"))]
    app = AppTest.from_function(page, args=(run_ids, paste), default_timeout=600).run()
    app.button[0].click().run()
    assert not app.exception
    if paste:
        assert "for `binary-search` on run 1 of 2" in app.caption[0].value
    else:
        assert [box.label for box in app.checkbox if box.value] == ["auto"]
        assert app.button(key="launch").label == "Run on 2 runs"
