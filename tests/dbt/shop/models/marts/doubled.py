def model(dbt, session):
    pages = dbt.ref("pages").df()
    return pages.assign(twice=pages.visits * 2)
