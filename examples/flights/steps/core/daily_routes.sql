select
    flight_date, month, airline, origin, dest, destination, weather,
    count(*) as flights,
    count(*) filter (cancelled) as cancelled,
    count(arr_delay) as arrived,
    count(*) filter (late) as late,
    sum(arr_delay) as delay_minutes,
    sum(seats * distance_km) as seat_km
from flight_details
group by all
