-- The weather at each of the three airports, hour by hour.
select
    origin,
    time_hour as observed_hour,
    round((temp - 32) / 1.8, 1) as celsius,
    case
        when precip > 0 and temp <= 34 then 'snow'
        when precip > 0 then 'rain'
        when visib < 3 then 'fog'
        when wind_speed >= 20 then 'strong wind'
        else 'fair'
    end as weather
from weather
