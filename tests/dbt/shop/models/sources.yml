sources:
  - name: raw
    tables:
      - name: orders
        columns:
          - name: id
            data_tests: [not_null]
      - name: customers
        identifier: Clients
  - name: files
    tables:
      - name: rates
        config: { external_location: files/rates.csv }
      - name: visits
        config: { external_location: "read_parquet('files/visits/*.parquet')" }
