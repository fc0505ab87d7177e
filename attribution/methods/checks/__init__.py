"""The `checks` method, which blames a step by what the run's grader found and by the trials that passed.

`differences` and `failed_checks` find a run's problems, `locate` places each, and `verdict` picks the one to blame.
"""
