-- One row for each scheduled flight. A cancelled or diverted one has no arrival delay.
select
    make_date(year, month, day) as flight_date,
    month,
    time_hour as scheduled_hour,
    carrier,
    carrier || flight as flight_number,
    tailnum,
    origin,
    dest,
    round(distance * 1.609344) as distance_km,
    dep_delay,
    arr_delay,
    dep_time is null as cancelled,
    arr_delay > $late_after as late
from flights
