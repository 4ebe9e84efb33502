select day, country, count(*) as orders, sum(amount) as revenue
from paid_orders
where country in $countries
group by day, country
order by day, country
