package link

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/buzz/buzz/bench/internal/rig"
)

// namespaceWithTUN makes a namespace whose device "wan" is the returned file.
func namespaceWithTUN() (*rig.Namespace, *os.File, error) {
	ns, err := rig.NewNamespace()
	if err != nil {
		return nil, nil, err
	}
	request, err := unix.NewIfreq("wan")
	if err != nil {
		return nil, nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	var fd int
	if err := ns.Do(func() (err error) {
		if fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}); err != nil {
		return nil, nil, fmt.Errorf("making a TUN device: %w", err)
	}
	return ns, os.NewFile(uintptr(fd), "tun"), nil
}

// path decides the fate of the packets that go one way.
type path struct {
	delay, jitter time.Duration
	loss          float64
	random        *rand.Rand
	last          time.Duration
}

func newPath(delay, jitter time.Duration, loss float64, seed uint64) *path {
	return &path{delay: delay, jitter: jitter, loss: loss, random: rand.New(rand.NewPCG(seed, 0))}
}

// arrival is when a packet that is sent now arrives, if it does.
func (p *path) arrival(now time.Duration) (time.Duration, bool) {
	if p.random.Float64() < p.loss {
		return 0, false
	}
	jitter := time.Duration((2*p.random.Float64() - 1) * float64(p.jitter))
	p.last = max(p.last, now+p.delay+jitter)
	return p.last, true
}

type packet struct {
	data []byte
	due  time.Duration
}

func forward(from, to *os.File, p *path, fail func(error)) {
	inFlight := make(chan packet, 1<<14)
	defer close(inFlight)
	go func() {
		if err := deliver(inFlight, to); err != nil {
			fail(fmt.Errorf("the link broke: %w", err))
		}
	}()
	buf := make([]byte, 2048)
	for {
		n, err := from.Read(buf)
		if err != nil {
			fail(fmt.Errorf("the link broke: %w", err))
			return
		}
		if due, ok := p.arrival(rig.Now()); ok {
			inFlight <- packet{bytes.Clone(buf[:n]), due}
		}
	}
}

func deliver(inFlight <-chan packet, to *os.File) error {
	alarm, err := rig.NewAlarm()
	if err != nil {
		return err
	}
	defer alarm.Close()
	for p := range inFlight {
		early := alarm.Until(p.due)
		_, err := to.Write(p.data)
		if err := errors.Join(early, err); err != nil {
			return err
		}
	}
	return nil
}
