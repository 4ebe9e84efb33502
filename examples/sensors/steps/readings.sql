select
    time_hour,
    a.temp as newark_temp, a.dewp as newark_dewp, a.humid as newark_humid,
    b.temp as kennedy_temp, b.dewp as kennedy_dewp, b.humid as kennedy_humid
from newark as a
join kennedy as b using (time_hour)
where a.temp is not null and b.temp is not null
