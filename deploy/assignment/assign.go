// Package assign is the monitor's sha256 scheme, to copy into a router.
package assign

import (
	"crypto/sha256"
	"encoding/binary"
)

// InCanary reports whether a user gets the canary at a share from 0 to 1.
func InCanary(salt, user string, share float64) bool {
	digest := sha256.Sum256([]byte(salt + ":" + user))
	return float64(binary.BigEndian.Uint32(digest[:4]))/(1<<32) < share
}
