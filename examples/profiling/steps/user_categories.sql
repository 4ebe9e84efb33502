select user_id, rid, coalesce(stereotype, 'uncategorized') as category
from clusters
join labelled_centres using (cluster)
