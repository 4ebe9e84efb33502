select topic, predicted, count(*) as posts
from annotated
group by all
order by all
