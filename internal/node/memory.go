package node

import (
	"fmt"
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
)

// How the memory budget is shared, in percent.
const (
	topicsShare   = 25
	queuesShare   = 15
	sessionsShare = 100 - topicsShare - queuesShare
)

const (
	// defaultShare of the limit leaves room for sockets and whatever else runs there.
	defaultShare      = 75
	sessionCost       = 100 << 10
	minMemory    Size = 32 << 20
)

// Size is a number of bytes, written like 512MiB or 4GB.
type Size int64

// UnmarshalText reads a Size.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size such as 512MiB or 4GiB", text)
	}
	*s = Size(n)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

func (s Size) share(percent int64) int64 { return int64(s) / 100 * percent }

func defaultMemory() (Size, error) {
	limit, err := memlimit.FromSystem()
	if err != nil {
		return 0, fmt.Errorf("set --memory, because the machine's is unknown: %w", err)
	}
	if cgroup, err := memlimit.FromCgroup(); err == nil {
		limit = min(limit, cgroup)
	}
	return Size(Size(limit).share(defaultShare)), nil
}
