select 1 from {{ ref('pages') }} having count(*) > 100
