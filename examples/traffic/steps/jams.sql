-- Stretches of 500 m on which those who are not on foot crawl.
select time_bucket(interval 5 minutes, ts) as period, metres // 500 * 500 as stretch,
    count(distinct phone) as cars, round(avg(kmh), 1) as kmh
from speeds
where kmh > $limits['walking']
group by period, stretch
having avg(speeds.kmh) < $limits['jammed'] and cars >= 5
order by period, stretch
