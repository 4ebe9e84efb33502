select product_id, region_id, ts::date as day, sum(amount) as total_sales
from sales
group by all
