def model(dbt, session):
    return dbt.ref("pages").project("page, visits * 2 AS twice")
