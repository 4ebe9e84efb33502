select
    id,
    raw,
    extract_text(raw) as text,
    if(regexp_matches(raw, '(?m)^Newsgroups: .*sci\.space'), 'space', 'atheism') as topic
from posts
