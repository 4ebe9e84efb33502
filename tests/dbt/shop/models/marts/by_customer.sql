select customer, sum(amount * rate) as expected, max(day) as last_day
from {{ ref('stg_orders') }} left join {{ source('files', 'rates') }} using (status)
group by customer
