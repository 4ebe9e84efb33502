select rid, category, count(*) as users
from user_categories
group by all
order by all
