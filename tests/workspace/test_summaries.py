import pytest

from attribution.evidence import Evidence
from attribution.workspace.summary_tables import Outline
from tests.evaluation.builders import blame
from tests.support import trajectory


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_handoff_skips_tools_and_an_agents_own_steps():
    run = trajectory(
        ("Boss", "Go"), ("Coder", "Run"), ("shell", "ok", {"kind": "tool"}), ("Coder", "Done"), ("Boss", ".")
    )
    outline = Outline.of(Evidence(run))
    facets = outline.facets(blame("coder", 3, faults=(("Boss", "FM-3.2"), ("Coder", "FM-2.6"))))
    assert facets == {
        "agent": "Coder",
        "handoff": "Boss → Coder",
        "mode": "FM-2.6",
        "signal": "no signal",
        "position": "fourth fifth",
    }
    assert outline.facets(blame("Boss", 0))["handoff"] == "(start) → Boss"
    assert outline.facets(blame("Boss", 99))["position"] is None
