from profiles
where rid in $regions
