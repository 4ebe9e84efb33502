select * from locate_test where region in $regions
