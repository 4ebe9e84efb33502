{{ config(pre_hook="{{ logged('before hooked') }}", post_hook=["delete from {{ this }} where customer = 1", "{{ logged('after hooked') }}"]) }}
select customer from {{ ref('by_customer') }}
