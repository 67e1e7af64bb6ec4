"""The Lua that Redis runs for the bus's leases."""

# A table is a hash of "<expiry in ms> <tethered> <data>", on the server's clock, and a one-entry stream that
# wakes its watchers. A tethered lease also ends when nobody is subscribed to the channel "<table>:<holder>".
# KEYS: the hash, that stream, streams to keep. ARGV: action, holder, data, ttl, notify, keep ttl, tethered.
LEASE = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local action, holder = ARGV[1], ARGV[2]
local live, missing, lapsed, latest, ring = {}, {}, 1, now, ARGV[5] == '1'
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  local expiry, tethered, data = string.match(fields[i + 1], '^(%d+) (%d) (.*)$')
  expiry = tonumber(expiry) or 0
  if tethered == '1' and redis.pcall('PUBSUB', 'NUMSUB', KEYS[1] .. ':' .. fields[i])[2] == 0 then
    expiry = 0
  end
  if expiry <= now then
    if action ~= 'read' then redis.call('HDEL', KEYS[1], fields[i]) end
    ring = true
  elseif fields[i] == holder then
    lapsed = 0
  else
    live[#live + 1] = {fields[i], data}
    latest = math.max(latest, expiry)
  end
end
if action == 'renew' then
  redis.call('HSET', KEYS[1], holder, string.format('%.0f %s ', now + ARGV[4], ARGV[7]) .. ARGV[3])
  live[#live + 1] = {holder, ARGV[3]}
  latest = math.max(latest, now + ARGV[4])
  for i = 3, #KEYS do
    if redis.call('PEXPIRE', KEYS[i], ARGV[6]) == 0 then missing[#missing + 1] = KEYS[i] end
  end
elseif action == 'release' then
  redis.call('HDEL', KEYS[1], holder)
end
if action ~= 'read' then
  if lapsed == 1 or ring then redis.call('XADD', KEYS[2], 'MAXLEN', 1, '*', 'm', '') end
  redis.call('PEXPIRE', KEYS[1], latest - now)
  redis.call('PEXPIRE', KEYS[2], latest - now)
end
local bell = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
return {live, bell and bell[1] or '0-0', lapsed, missing}
"""
