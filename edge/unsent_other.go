//go:build !linux && !darwin

package edge

import "net"

// limitUnsent needs TCP_NOTSENT_LOWAT. Without it, credit and the governor
// bound what waits in the kernel.
func limitUnsent(net.Conn) {}
