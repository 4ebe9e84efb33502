select * from locate_train where region in $regions
