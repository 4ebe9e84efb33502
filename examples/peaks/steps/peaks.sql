select * from calc_ratio
where ratio > $least_ratio
order by region, day, hour
