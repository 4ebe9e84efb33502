select page, count(*) as visits from {{ source('files', 'visits') }} group by page
