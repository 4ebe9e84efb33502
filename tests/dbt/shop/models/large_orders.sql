{{ config(materialized='ephemeral') }}
select * from {{ ref('stg_orders') }} where amount >= {{ var('least') }} -- the rest is noise
