//go:build !linux

package client

import "net"

func offload(socket *net.UDPConn) net.PacketConn { return socket }
