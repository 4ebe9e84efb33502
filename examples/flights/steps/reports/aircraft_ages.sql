-- Do older aircraft arrive later?
select
    aircraft_age // 10 * 10 as age_from,
    count(*) as flights,
    percent(count(*) filter (late), count(arr_delay)) as late_percent
from flight_details
where month in $months and aircraft_age is not null
group by age_from
having count(*) >= $least_flights
order by age_from
