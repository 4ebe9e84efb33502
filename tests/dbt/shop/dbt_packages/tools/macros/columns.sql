{% macro columns_but(relation, unwanted) %}
  {%- for column in adapter.get_columns_in_relation(relation) if column.name != unwanted -%}
    {{ column.quoted }}{{ ", " if not loop.last }}
  {%- endfor -%}
{% endmacro %}
