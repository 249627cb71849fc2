package flight

import "time"

// maxAskedPause keeps one wrong Retry-After from taking a key away for hours.
const maxAskedPause = 5 * time.Minute

// AskedPause returns how much is granted of a pause that the origin has asked for.
func AskedPause(d time.Duration) time.Duration {
	return min(max(d, 0), maxAskedPause).Truncate(time.Microsecond)
}
