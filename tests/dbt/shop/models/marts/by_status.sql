{% set query %} select distinct status from {{ ref('stg_orders') }} order by 1 {% endset %}
select day
{% for status in (run_query(query).columns[0].values() if execute else []) %}
  , count(*) filter (status = '{{ status }}') as {{ status }}
{% endfor %}
from {{ ref('stg_orders') }} group by day
