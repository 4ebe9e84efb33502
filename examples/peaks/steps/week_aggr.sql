-- The typical number of calls in a region, for each hour of the week.
select region, weekday, hour, avg(calls) as typical
from calc_train_sum
group by region, weekday, hour
