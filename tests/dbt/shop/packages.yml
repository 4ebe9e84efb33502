packages:
  - local: dbt_packages/tools
