select c.*, v.rid as region
from filter_train c
left join voronoi v on v.aid = c.aid
