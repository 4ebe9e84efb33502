with spending as (
    select country, customer, sum(amount) as spent
    from sales
    group by country, customer
)
select country, customer, spent, rank() over (partition by country order by spent desc) as place
from spending
qualify place <= 3
order by country, place, customer
