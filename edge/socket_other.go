//go:build !linux

package edge

import "net"

func share(conn net.PacketConn) net.PacketConn { return conn }
