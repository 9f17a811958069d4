package heat

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/buzz/buzz/proto"
)

// Like is the kind that counts once an account, as well as once a device.
const Like = "like"

// Fixed limits.
const (
	// MaxBoardName is in bytes. Escaped, it still fits in a topic.
	MaxBoardName = 64
	// MaxDepth is how far a list can be paged.
	MaxDepth = 1000

	maxKinds     = 32
	maxWeight    = 1000
	maxGravity   = 10
	maxRate      = 100
	maxPublished = 100
)

// Settings are what an operator can set. The tags give each flag's default and help.
type Settings struct {
	HeatGravity     float64            `default:"1.8"  help:"How fast scores fade with age."`
	HeatTypeGravity map[string]float64 `help:"The gravity of content types, such as 'video=2.2;article=1.5'." placeholder:"TYPE=G"`
	HeatMomentum    float64            `default:"0.25" help:"The largest share by which acceleration raises or lowers a score, up to 1. 0 gives the plain formula."`
	HeatWeights     map[string]float64 `help:"Points for kinds of interaction, over 'like=1;comment=2;picture_comment=3;share=4'." placeholder:"KIND=POINTS"`
	HeatRate        int                `default:"3"    help:"Most interactions a minute that count from one account for one item. 0 means no limit."`
	HeatStep        float64            `default:"500"  help:"Points in ten minutes past which an item with no audience is held for review. 0 holds nothing."`
	HeatTypeStep    map[string]float64 `help:"--heat-step for content types, such as 'video=2000'." placeholder:"TYPE=POINTS"`
	HeatIdle        time.Duration      `default:"168h" help:"How long an item with no interactions is kept."`
	HeatTop         int                `default:"20"   help:"How many items of each list a board publishes, up to 100."`
	HeatBoards      int                `default:"1000" help:"Most boards whose home is one node."`
}

// DefaultSettings are the flags' defaults.
func DefaultSettings() (s Settings) {
	if err := kong.ApplyDefaults(&s); err != nil {
		panic(err) // a tag is wrong
	}
	return s
}

// millipoints keep sums exact, so that undoing leaves no rounding behind.
type millipoints int64

func (m millipoints) points() float64 { return float64(m) / 1000 }

// Rules are checked Settings.
type Rules struct {
	Settings
	weights map[string]millipoints
	kinds   []string
}

// NewRules says what is wrong with s, naming each setting as its flag.
func NewRules(s Settings) (*Rules, error) {
	var errs []error
	within := func(flag string, value, most float64) {
		if !(value >= 0 && value <= most) { // NaN too
			errs = append(errs, fmt.Errorf("--%s must be from 0 to %.0f", flag, most))
		}
	}
	each := func(flag string, values map[string]float64, most float64) {
		for name, value := range values {
			errs = append(errs, proto.CheckName("name in --"+flag, name))
			within(flag+" for "+name, value, most)
		}
	}
	weights := map[string]float64{Like: 1, "comment": 2, "picture_comment": 3, "share": 4}
	maps.Copy(weights, s.HeatWeights)
	within("heat-gravity", s.HeatGravity, maxGravity)
	within("heat-momentum", s.HeatMomentum, 1)
	within("heat-rate", float64(s.HeatRate), maxRate)
	within("heat-step", s.HeatStep, 1e12)
	within("heat-top", float64(s.HeatTop), maxPublished)
	each("heat-type-gravity", s.HeatTypeGravity, maxGravity)
	each("heat-type-step", s.HeatTypeStep, 1e12)
	each("heat-weights", weights, maxWeight)
	if _, empty := weights[""]; empty || len(weights) > maxKinds {
		errs = append(errs, fmt.Errorf("--heat-weights takes at most %d kinds, each with a name", maxKinds))
	}
	r := &Rules{Settings: s, weights: map[string]millipoints{}, kinds: slices.Sorted(maps.Keys(weights))}
	for kind, weight := range weights {
		r.weights[kind] = millipoints(math.Round(weight * 1000))
	}
	return r, errors.Join(errs...)
}

// Kind returns the kind of interaction with this name, without allocating.
func (r *Rules) Kind(name []byte) (string, error) {
	for _, kind := range r.kinds {
		if kind == string(name) {
			return kind, nil
		}
	}
	return "", proto.Errorf(proto.CodeInvalid, "kind %.60q is not one of %s; --heat-weights adds kinds", name, strings.Join(r.kinds, ", "))
}

// contentType is the rules for the items of one type.
type contentType struct {
	name          string
	gravity, step float64
}

func (r *Rules) contentType(name string) contentType {
	t := contentType{name, r.HeatGravity, r.HeatStep}
	if gravity, ok := r.HeatTypeGravity[name]; ok {
		t.gravity = gravity
	}
	if step, ok := r.HeatTypeStep[name]; ok {
		t.step = step
	}
	return t
}
