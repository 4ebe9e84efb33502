select t.region, t.day, t.hour, t.calls, w.typical, t.calls / w.typical as ratio
from calc_test_sum t
join week_aggr w using (region, weekday, hour)
