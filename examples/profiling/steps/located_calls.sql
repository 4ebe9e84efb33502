select user_id, ts, rid
from calls
left join voronoi using (aid)
