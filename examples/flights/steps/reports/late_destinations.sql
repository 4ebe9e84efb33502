select
    dest,
    destination,
    sum(flights) as flights,
    percent(sum(late), sum(arrived)) as late_percent
from season_routes
group by dest, destination
having sum(flights) >= $least_flights
order by late_percent desc, dest
limit 10
