name: shop
profile: shop
flags:
  send_anonymous_usage_stats: false
vars:
  least: 10
on-run-start:
  - create table if not exists main.log (n integer, what varchar)
  - "{{ logged('start') }}"
on-run-end:
  - "{{ logged('end') }}"
models:
  shop:
    marts:
      +materialized: table
seeds:
  shop:
    regions:
      +column_types: { zip: varchar }
