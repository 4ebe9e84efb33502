-- Every flight with all that is known about it.
select
    d.*,
    l.name as airline,
    p.name as destination,
    p.tzone as destination_zone,
    a.manufacturer,
    a.model,
    a.seats,
    a.age as aircraft_age,
    c.weather,
    c.celsius
from departures d
left join airlines l on l.carrier = d.carrier
left join airports p on p.faa = d.dest
left join aircraft a on a.tailnum = d.tailnum
left join conditions c on c.origin = d.origin and c.observed_hour = d.scheduled_hour
