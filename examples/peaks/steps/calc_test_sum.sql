select region, day, weekday, hour, sum(calls) as calls
from region_test
group by region, day, weekday, hour
