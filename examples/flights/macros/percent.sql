create macro percent(part, whole) as round(100 * part / nullif(whole, 0), 1);
