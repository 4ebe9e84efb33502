{{ config(materialized='incremental', unique_key='customer') }}
select customer, last_day from {{ ref('by_customer') }}
