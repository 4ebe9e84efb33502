select campaign, day, total_sales, mentions, mean_sentiment
from campaigns
join daily_sales using (product_id, region_id)
full join daily_sentiment using (campaign, day)
order by campaign, day
