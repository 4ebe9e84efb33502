select
    airline,
    sum(flights) as flights,
    percent(sum(late), sum(arrived)) as late_percent,
    percent(sum(cancelled), sum(flights)) as cancelled_percent
from season_routes
group by airline
having sum(flights) >= $least_flights
order by late_percent, airline
