select count(*) as orders, sum(amount) as total from {{ ref('arrivals') }}
