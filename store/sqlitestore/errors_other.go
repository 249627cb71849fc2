//go:build !windows

package sqlitestore

import "syscall"

// diskErrors are the system's errors for a disk that is full or read-only.
var diskErrors = []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS}
