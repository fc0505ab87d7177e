"""The `checks` method, which blames a step by what the run's grader found and by the trials that passed.

`differences`, `failed_checks` and `endings` each find problems in a run, and `verdict` picks the one to blame.
"""
