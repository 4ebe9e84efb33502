select region, day, weekday, hour, sum(calls) as calls
from region_train
group by region, day, weekday, hour
