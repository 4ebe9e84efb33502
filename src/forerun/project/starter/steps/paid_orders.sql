select o.id, o.ordered_at::date as day, o.amount, c.shop, c.country
from orders o
left join customers c on c.id = o.customer_id
where o.status = 'paid'
