select customer from {{ ref('hooked') }}
