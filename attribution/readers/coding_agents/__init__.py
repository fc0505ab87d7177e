"""The sessions and trajectories of coding agents.

A session is one run, and its task is what the user first asked. Context that the tool adds is no part of the task, and
the tool's notices are `system` steps. A rewound turn is left out with a warning, but its tokens count. A command that
exits with an error is marked as failed, unless it is a search that found nothing.
"""
