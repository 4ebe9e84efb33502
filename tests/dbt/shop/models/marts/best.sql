select {{ tools.columns_but(ref('by_customer'), 'last_day') }}, '{{ env_var("SHOP_LABEL", "plain") }}' as label
from {{ ref('by_customer') }} order by expected desc, customer limit 3
