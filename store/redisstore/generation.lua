-- Renews a server's generation key, or creates it, and says which process the
-- server is and how often it has been flushed.
--
-- KEYS[1]  the generation key
-- ARGV[1]  the generation to set if there is none
-- ARGV[2]  the key's life in milliseconds
-- ARGV[3]  "1" to ask INFO
--
-- Returns the generation, the run id, the uptime in seconds and the number of
-- flushes, as strings. What the server refuses to tell or to store is empty or 0.

local key, life = KEYS[1], ARGV[2]

local function text(reply) return type(reply) == 'string' and reply or '' end

-- As in step.lua, PEXPIREAT comes first so that a full server takes the SET.
redis.pcall('PEXPIREAT', key, string.format('%d', redis.call('TIME')[1] * 1000 + life))
if text(redis.pcall('GET', key)) == '' then redis.pcall('SET', key, ARGV[1], 'PX', life) end

local server = ARGV[3] == '1' and text(redis.pcall('INFO', 'server')) or ''
local stats = server ~= '' and text(redis.pcall('INFO', 'commandstats')) or ''
local function calls(command) return tonumber(string.match(stats, 'cmdstat_' .. command .. ':calls=(%d+)') or '0') end

return {
  text(redis.pcall('GET', key)),
  string.match(server, 'run_id:(%w+)') or '',
  string.match(server, 'uptime_in_seconds:(%d+)') or '0',
  tostring(calls('flushall') + calls('flushdb')),
}
