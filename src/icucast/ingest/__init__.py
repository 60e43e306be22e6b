"""From a source's records to a cohort: choosing variables, coding events, and making examples and their labels."""
