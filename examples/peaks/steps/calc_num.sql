select aid, day, weekday, hour, count(*) as calls
from extract_ts
group by aid, day, weekday, hour
