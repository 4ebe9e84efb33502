{{ config(schema='finance', alias='Revenue By Region') }}
select c.region, r.zip, sum(o.amount) as total, count(*) as orders
from {{ ref('large_orders') }} o
join {{ ref('stg_customers') }} c on c.id = o.customer
left join {{ ref('regions') }} r using (region)
group by all
