select campaign, day, count(*) as mentions, avg(score) as mean_sentiment
from scored_tweets
join campaigns using (product_id, region_id)
group by campaign, day
