package sqlitestore

import "syscall"

// diskErrors are the system's errors for a disk that is full or read-only.
var diskErrors = []error{
	syscall.Errno(19),  // ERROR_WRITE_PROTECT
	syscall.Errno(39),  // ERROR_HANDLE_DISK_FULL
	syscall.Errno(112), // ERROR_DISK_FULL
}
