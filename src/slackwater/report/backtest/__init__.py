"""Presents a backtest: `summary` words it as text, JSON and Markdown, and `chart` draws it as an HTML page."""
