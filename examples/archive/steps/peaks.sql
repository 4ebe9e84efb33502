-- The hours of the latest day with far more calls than the same hour had on earlier days.
select c.region, c.day, c.hour, c.calls, round(avg(h.calls), 1) as typical
from counts c
join history h on h.region = c.region and h.hour = c.hour and h.day < c.day
group by all
having c.calls > $least_ratio * avg(h.calls)
order by c.region, c.day, c.hour
