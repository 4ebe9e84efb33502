{% materialization first_row, default %}
  {% call statement('main') %} create or replace table {{ this }} as from ({{ sql }}) order by all limit 1 {% endcall %}
  {% do adapter.commit() %}
  {{ return({'relations': [this]}) }}
{% endmaterialization %}
