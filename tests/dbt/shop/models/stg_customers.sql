select {{ tools.columns_but(source('raw', 'customers'), 'email') }} from {{ source('raw', 'customers') }}
