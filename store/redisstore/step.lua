-- Takes one step on one record, exactly as store.Step.Apply does.
--
-- KEYS[1]  the record, laid out as record.go describes
-- ARGV[1]  the step, packed by step.go
-- ARGV[2]  the data of a Commit
-- ARGV[3]  the channel, and ARGV[4] the notice, if a step that is done sends one
--
-- Tokens stay 8-byte strings, as Lua's numbers hold only 53 bits. There is no
-- "#!lua" line: with one, a server that is out of memory refuses every step.
-- The script must also run on Lua 5.4, whose %d refuses a fraction.

local ACQUIRE, SEIZE, RENEW, COMMIT, RELEASE, DELETE, EXPIRE, PIN, TICK, DATE = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local DONE, HELD, CHANGED, LOST = 1, 2, 3, 4
local NONE = '\0\0\0\0\0\0\0\0'
local MAGIC = 'HDL\1'
local HEAD, HEAD_SIZE = '>c4I4c8i8i8c8c8i8i8i8BBc0', 74
local VALUE, VALUE_SIZE = '>c8i8i8I4I4Bc0', 33
local MAX_VALUES, MAX_HOLDER, GRACE = 8, 255, 30000000
local PEEK = 4096 -- more than any head, and all of a small record

local key, call, pack, unpack = KEYS[1], redis.call, struct.pack, struct.unpack
local op, token, seen, orphan, ttl, announce, newEpoch, newCount, expires, ends, slot, from =
  unpack('>Bc8c8c8i8i8c8i8i8i8Bc0Bc0', ARGV[1])
local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- Read the record, without the parts that have run out.

local lease, since, deadline, holder = NONE, 0, 0, ''
local mark, epoch, count, markEnds = NONE, NONE, 0, 0
local announced, values, size = 0, {}, 0

local peeked = redis.pcall('GETRANGE', key, '0', '4095')
if type(peeked) == 'table' then
  if not string.find(peeked.err, 'WRONGTYPE') then return peeked end
elseif peeked ~= '' then
  size = #peeked < PEEK and #peeked or call('STRLEN', key)
  -- This accepts exactly what decodeRecord accepts. If they disagreed, no
  -- reader could ever name the newest value, and no lease would be granted.
  local valid, magic, stated, n, at
  valid, magic, stated, lease, since, deadline, mark, epoch, count, markEnds, announced, n, holder, at =
    pcall(unpack, HEAD, peeked)
  valid = valid and magic == MAGIC and stated == size and n <= MAX_VALUES
  for _ = 1, valid and n or 0 do
    local whole, id, vExpires, vEnds, offset, length, vSlot, after = pcall(unpack, VALUE, peeked, at)
    valid, at = whole and offset + length <= size, after
    if not valid then break end
    if vEnds > now then
      values[#values + 1] = {id = id, expires = vExpires, ends = vEnds, offset = offset, length = length, slot = vSlot}
    end
  end
  if not valid then values = {} end
  if not valid or deadline + GRACE <= now then lease, since, deadline, holder = NONE, 0, 0, '' end
  if not valid or markEnds <= now then mark, epoch, count, markEnds = NONE, NONE, 0, 0 end
  if not valid or announced <= now then announced = 0 end
end

-- Change it.

local status, holds = DONE, token ~= NONE and lease == token
local grows = false -- whether a server that is out of memory may refuse

if op == ACQUIRE then
  if holds then -- taken twice
  elseif (values[1] and values[1].id or NONE) ~= seen then
    status = CHANGED
  elseif deadline > now and lease ~= orphan then
    status = HELD
  else
    lease, since, deadline, holder, grows = token, now, now + ttl, from, true
  end
elseif op == COMMIT then
  local twice = false
  local kept = {{id = token, expires = expires, ends = ends, length = #ARGV[2], slot = slot, data = ARGV[2]}}
  for i = 1, #values do
    twice = twice or values[i].id == token
    if values[i].slot ~= slot and #kept < MAX_VALUES then kept[#kept + 1] = values[i] end
  end
  if twice then
  elseif holds then
    values, lease, since, deadline, holder, grows = kept, NONE, 0, 0, '', true
  else
    status = LOST
  end
elseif op == RENEW and holds then
  deadline = now + ttl
elseif op == RELEASE and holds then
  lease, since, deadline, holder = NONE, 0, 0, ''
elseif op == DELETE or op == SEIZE then
  values, lease, since, deadline, holder = {}, NONE, 0, 0, ''
  mark, epoch, count, markEnds = NONE, NONE, 0, 0
  if announce > 0 then announced = math.max(announced, now + announce) end
  if op == SEIZE then lease, since, deadline, holder = token, now, now + ttl, from end
elseif op == EXPIRE then
  lease, since, deadline, holder = NONE, 0, 0, ''
  for i = 1, #values do values[i].expires = math.min(values[i].expires, now) end
elseif op == PIN or op == TICK then
  if mark == NONE then
    mark, grows = string.sub(token, 1, 4) .. pack('>I4', now % 2^32 - now % 2 + 1), op == PIN
  end
  if op == TICK then count = count + 1 end
  markEnds = math.max(markEnds, now + ttl)
elseif op == DATE and token ~= NONE and mark == token then
  epoch, count = newEpoch, newCount
else
  status = LOST
end

-- Write it back, and tell the fleet.

local unsent = 0
if status == DONE then
  local last = announced > markEnds and announced or markEnds
  if lease ~= NONE and deadline + GRACE > last then last = deadline + GRACE end
  local headSize, dataSize, room = HEAD_SIZE + #holder, 0, size
  for i = 1, #values do
    local v = values[i]
    if v.ends > last then last = v.ends end
    headSize, dataSize = headSize + VALUE_SIZE + #v.slot, dataSize + v.length
    if v.data then room = 0 elseif v.offset < room then room = v.offset end
  end

  if last <= now then
    call('DEL', key)
  else
    -- A large record keeps its data where it is, and gets only a new head.
    local patch = dataSize > PEEK and headSize <= room
    local gap = dataSize > PEEK and string.rep('\0', MAX_HOLDER - #holder) or ''
    local list, data = '', ''
    for i = 1, #values do
      local v = values[i]
      local offset = v.offset
      if not patch then
        local bytes = v.data
        if not bytes and offset + v.length <= #peeked then
          bytes = string.sub(peeked, offset + 1, offset + v.length)
        elseif not bytes then
          bytes = call('GETRANGE', key, offset, offset + v.length - 1)
        end
        offset = headSize + #gap + #data
        data = data == '' and bytes or data .. bytes
      end
      list = list .. pack(VALUE, v.id, v.expires, v.ends, offset, v.length, #v.slot, v.slot)
    end
    if not patch then size = headSize + #gap + #data end
    local head = pack(HEAD, MAGIC, size, lease, since, deadline, mark, epoch, count, markEnds, announced,
      #values, #holder, holder)

    -- A script that has written once may go on when memory is full, and
    -- PEXPIREAT is never refused: so invalidations always get through.
    local at = string.format('%d', math.floor(last / 1000) + 1)
    if not grows then call('PEXPIREAT', key, at) end
    if patch then
      call('SETRANGE', key, '0', head .. list)
    else
      call('SET', key, head .. list .. gap .. data) -- Redis 6.0 has no PXAT
    end
    if grows or not patch then call('PEXPIREAT', key, at) end
  end

  if ARGV[3] and type(redis.pcall('PUBLISH', ARGV[3], ARGV[4])) == 'table' then unsent = 1 end
end

return pack('>BBi8c8i8i8c8c8i8i8c0', status, unsent, now, lease, since, deadline, mark, epoch, count, markEnds, holder)
