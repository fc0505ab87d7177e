from collections import defaultdict

from attribution.evaluation import recurring_reasons, wording_of


def test_reasons_that_differ_in_details_or_wording_are_grouped():
    reasons = [
        ("1", "Hotel", "Hotel writes $168 where step 9 has $186."),
        ("2", "Train", "Train writes “12:40” where step 3 has “12:04”."),
        ("3", "Analyst", "Analyst invented sample data because the CSV file was missing."),
        ("4", "Coder", "The file was missing, so Coder invented the data."),
        ("5", "Coder", "With the CSV missing, Coder invents sample data."),
        ("6", "Planner", "The new plan drops the weight limit."),
        ("7", "Planner", "42"),
    ]
    runs = defaultdict(list)
    for run, agent, reason in reasons:
        runs[wording_of(reason, agent)].append(run)
    groups = recurring_reasons((wording, "", ids) for wording, ids in runs.items())
    assert [sorted(group.runs) for group in groups] == [["3", "4", "5"], ["1", "2"]]
