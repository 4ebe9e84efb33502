models:
  - name: stg_orders
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: status
        data_tests:
          - accepted_values:
              arguments: { values: [paid, open] }
              config: { warn_if: ">0", error_if: ">1" }
      - name: customer
        data_tests:
          - relationships:
              arguments: { to: "ref('stg_customers')", field: id }
              config: { severity: warn, where: "amount > 0" }
  - name: by_customer
    description: It's one row each
    config: { persist_docs: { relation: true, columns: true } }
    columns:
      - name: Customer
        description: Who pays
        data_tests: [unique, not_null]
      - name: last_day
        data_tests: [not_null]
  - name: typed
    config: { contract: { enforced: true } }
    columns:
      - { name: customer, data_type: integer, constraints: [{ type: not_null }] }
unit_tests:
  - name: amounts_add_up
    model: arrived
    given:
      - input: ref('arrivals')
        rows: [{ amount: 1 }, { amount: 2 }]
    expect:
      rows: [{ orders: 2, total: 3 }]
