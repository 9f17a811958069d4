//go:build !linux || !(amd64 || arm64)

package socket

import "net"

// UDP returns conn.
func UDP(conn net.PacketConn) net.PacketConn { return conn }

// Listener returns l.
func Listener(l net.Listener) net.Listener { return l }
