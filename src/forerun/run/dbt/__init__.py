"""Building a dbt project: table models and tests go through the plan, and all else through dbt's own statements."""
