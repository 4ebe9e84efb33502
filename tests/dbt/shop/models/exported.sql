{{ config(materialized='external', location='files/exported.parquet') }}
select * from {{ ref('revenue') }}
