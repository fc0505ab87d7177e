"""What reports and the dashboard draw, as pure functions. Only `timeline` and `score_charts` load plotly."""
