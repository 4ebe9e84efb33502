{{ config(materialized='first_row') }}
select * from {{ ref('doubled') }}
