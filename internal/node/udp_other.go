//go:build !unix

package node

import "net"

// udpBuffer is unknown here, where the system sets no low ceiling on it.
func udpBuffer(net.PacketConn) int { return 0 }
