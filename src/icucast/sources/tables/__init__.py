"""Anyone's own tables of events, stays and labels: text, Parquet, Excel or frames."""
