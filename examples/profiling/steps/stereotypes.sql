-- The share of days on which each kind of person calls from a region.
from (values
    ('static resident',  0.7, 0.8, 0.5, 0.7, 0.8, 0.5),
    ('dynamic resident', 0.7, 0.1, 0.5, 0.7, 0.8, 0.5),
    ('commuter',         0.1, 0.8, 0.1, 0.1, 0.1, 0.1),
    ('occasional',       0.1, 0.1, 0.1, 0.1, 0.1, 0.1)
) as t(stereotype, weekday_night, weekday_day, weekday_evening, weekend_night, weekend_day, weekend_evening)
