package heat

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/store/storetest"
)

func TestMain(m *testing.M) { os.Exit(storetest.Run(m)) }

// noon is on a sample's boundary.
var noon = time.Date(2026, 6, 10, 12, 0, 0, 0, time.UTC)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func rules(changes ...func(*Settings)) *Rules {
	s := DefaultSettings()
	for _, change := range changes {
		change(&s)
	}
	return must(NewRules(s))
}

func act(kind, item, user, device string) Interaction {
	return Interaction{Item: item, Kind: kind, User: UserID([]byte(user)), Device: DeviceID([]byte(device))}
}

func like(item, user string) Interaction { return act(Like, item, user, user+"'s phone") }

func undo(in Interaction) Interaction {
	in.Undo = true
	return in
}

// likes are from the accounts numbered from first.
func likes(item, crowd string, first, n int) []Interaction {
	batch := make([]Interaction, n)
	for i := range batch {
		batch[i] = like(item, fmt.Sprint(crowd, first+i))
	}
	return batch
}

func (b *Board) do(now time.Time, batch ...Interaction) []Outcome {
	return must(b.Interact(batch, now, nil))
}

func (b *Board) explain(id string, now time.Time) Explanation { return must(b.Explain(id, now)) }

func reload(r *Rules, now time.Time, chunks ...[]byte) *Board {
	b := NewBoard(r)
	for _, chunk := range chunks {
		if chunk == nil {
			continue
		}
		if err := b.Load(chunk); err != nil {
			panic(err)
		}
	}
	b.Loaded(now)
	return b
}
