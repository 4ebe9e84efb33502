-- A day that is sent again replaces its earlier rows.
from previous.history where day not in (select day from counts)
union all by name
from counts
