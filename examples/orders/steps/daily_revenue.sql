select day, count(*) as orders, sum(amount) as revenue, round(avg(amount), 2) as mean_order
from sales
group by day
order by day
