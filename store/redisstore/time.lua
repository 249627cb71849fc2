-- TIME has no key for a Cluster client to route it by. A script has.
return redis.call('TIME')
