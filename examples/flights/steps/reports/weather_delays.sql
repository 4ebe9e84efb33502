select
    weather,
    sum(flights) as flights,
    percent(sum(late), sum(arrived)) as late_percent,
    round(sum(delay_minutes) / sum(arrived), 1) as mean_delay
from season_routes
where weather is not null
group by weather
order by mean_delay desc, weather
