"""The `checks` method, which blames a step by what the run's grader found and by the trials that passed.

`differences` and `failed_checks` find a run's problems, `locate` places each, and `verdict` picks the one to blame.

A run that a limit or a crash cut short is reported as that. Otherwise the earliest problem that explains a decisive
check is blamed. The confidence is set by the kind of evidence, and is not fitted to labels. Which calls are harmless is
learned from the experiment's passing runs, and refusals are recognised only in English.
"""
