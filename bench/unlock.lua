-- Frees the lock of "lock and poll", unless it has passed to another holder.
return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0
