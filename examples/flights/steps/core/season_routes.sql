select * from daily_routes where month in $months
