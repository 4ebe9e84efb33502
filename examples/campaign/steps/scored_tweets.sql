select id, ts::date as day, product_id, region_id, sentiment(text) as score
from tweets
