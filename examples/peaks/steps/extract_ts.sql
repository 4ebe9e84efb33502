select id, user_id, aid, ts::date as day, dayofweek(ts) as weekday, hour(ts) as hour
from calls
