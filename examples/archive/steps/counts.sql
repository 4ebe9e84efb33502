select region, ts::date as day, hour(ts) as hour, count(*) as calls
from calls
where region in $regions
group by all
