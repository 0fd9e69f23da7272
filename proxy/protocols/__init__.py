"""The wire protocols that Retape speaks to an agent, one file for each. `table` says how to add one."""
