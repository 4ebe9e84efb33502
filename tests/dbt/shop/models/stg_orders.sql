select id, customer, status, amount, day from {{ source('raw', 'orders') }}
