{% macro logged(what) %}
  insert into main.log select count(*), '{{ what }}' from main.log
{% endmacro %}
