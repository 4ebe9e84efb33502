-- How fast each phone has moved since its last ping.
select phone, ts, metres,
    3.6 * abs(metres - lag(metres) over trip) / nullif(epoch(ts - lag(ts) over trip), 0) as kmh
from located
window trip as (partition by phone order by ts, metres)
