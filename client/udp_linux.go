package client

import (
	"encoding/binary"
	"net"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

const (
	trainsPerRead = 4
	maxTrain      = 64 << 10
)

// offload has the kernel hand over a train of packets from one sender in one
// piece (generic receive offload), which is far cheaper than one by one.
func offload(socket *net.UDPConn) net.PacketConn {
	raw, err := socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_GRO, 1) })
	}
	if err != nil {
		return socket
	}
	s := &trainSocket{UDPConn: socket, batches: ipv4.NewPacketConn(socket)}
	for i := range s.trains {
		s.trains[i] = ipv4.Message{Buffers: [][]byte{make([]byte, maxTrain)}, OOB: make([]byte, 128)}
	}
	return s
}

// trainSocket cuts trains back into packets. quic-go reads only through
// ReadBatch, from one goroutine, when a socket has that method.
type trainSocket struct {
	*net.UDPConn
	batches *ipv4.PacketConn
	trains  [trainsPerRead]ipv4.Message
	unread  []ipv4.Message
	offset  int // in the first of unread
}

func (s *trainSocket) ReadBatch(packets []ipv4.Message, flags int) (n int, err error) {
	if len(s.unread) == 0 {
		count, err := s.batches.ReadBatch(s.trains[:], flags)
		if err != nil {
			return 0, err
		}
		s.unread = s.trains[:count]
	}
	for ; n < len(packets) && len(s.unread) > 0; n++ {
		train, packet := &s.unread[0], &packets[n]
		end := min(s.offset+packetSize(train), train.N)
		packet.N = copy(packet.Buffers[0], train.Buffers[0][s.offset:end])
		packet.NN, packet.Addr = copy(packet.OOB, train.OOB[:train.NN]), train.Addr
		if s.offset = end; end == train.N {
			s.unread, s.offset = s.unread[1:], 0
		}
	}
	return n, nil
}

// packetSize is the size of all but the last packet of a train.
func packetSize(train *ipv4.Message) int {
	for rest := train.OOB[:train.NN]; len(rest) > 0; {
		header, data, remainder, err := unix.ParseOneSocketControlMessage(rest)
		if err != nil {
			break
		}
		if header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_GRO && len(data) >= 4 {
			return max(int(binary.NativeEndian.Uint32(data)), 1)
		}
		rest = remainder
	}
	return train.N
}
