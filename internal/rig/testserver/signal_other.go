//go:build !unix

package testserver

import (
	"errors"
	"os"
)

const canSignal = false

func freeze(*os.Process) error { return errors.ErrUnsupported }

func thaw(*os.Process) error { return errors.ErrUnsupported }
