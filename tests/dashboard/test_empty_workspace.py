from streamlit.testing.v1 import AppTest

from tests.support import ROOT


def test_an_empty_workspace_points_to_the_runs_page():
    app = AppTest.from_file(ROOT / "dashboard/app.py", default_timeout=300).run()
    assert not app.exception
    [link] = app.get("page_link")
    assert (link.proto.label, link.proto.page) == ("Open a log or the samples", "runs")
