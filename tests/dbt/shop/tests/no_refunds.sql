{{ config(store_failures=true, severity='warn') }}
select id from {{ ref('stg_orders') }} where amount < 0
