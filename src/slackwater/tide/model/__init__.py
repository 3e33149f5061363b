"""The types and rules that the planner shares with the writers and reports: roles, marks, patches and the plan."""
