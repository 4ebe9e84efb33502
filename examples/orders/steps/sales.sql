select placed::date as day, customer, country, amount
from orders
where status = 'paid'
