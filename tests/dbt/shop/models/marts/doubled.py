def model(dbt, session):
    dbt.config(materialized="incremental")
    pages = dbt.ref("pages").df()
    return pages.assign(twice=pages.visits * 2)
