select phone, ts, metres from pings
where metres between $area['west'] and $area['east']
