select * from calc_num where day >= $test_from
