package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/buzz/buzz/cluster"
	"github.com/buzz/buzz/edge"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/auth"
	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/internal/inbox"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/internal/webhook"
	"github.com/buzz/buzz/proto"
)

const (
	maxPayloadCeiling = 8 << 20
	maxTopicCeiling   = 4 << 10
)

// Config is a node's settings. The tags give each flag's default and help.
type Config struct {
	Secrets `embed:""`

	Node         string `help:"This node's name. The default is the host's." placeholder:"NAME"`
	Listen       string `default:"127.0.0.1:4433" help:"Where clients connect: QUIC and WebTransport on UDP, WebSocket on TCP."`
	APIListen    string `default:"127.0.0.1:8480" help:"Where backends call the HTTP API."`
	PublicURL    string `help:"The https://HOST:PORT by which clients reach --listen." placeholder:"URL"`
	PlainTCP     bool   `help:"Serve the WebSocket fallback without TLS, for a proxy that terminates it."`
	WebSocketURL string `name:"websocket-url" help:"The fallback's whole ws:// or wss:// URL, if it is not at --public-url." placeholder:"URL"`

	Memory      Size `default:"0" help:"The node's memory budget, such as 4GiB. 0 means three quarters of the container's or machine's."`
	MaxSessions int  `default:"0" help:"Most sessions. 0 means as many as --memory has room for."`

	Certificates `embed:"" group:"Certificates"`

	Cluster  cluster.Settings `embed:"" group:"Cluster"`
	Draining `embed:"" group:"Cluster"`

	JWKS          auth.JWKS `embed:"" group:"Tokens from an identity provider"`
	edge.Settings `embed:"" group:"Sessions"`
	Limits        proto.Limits `embed:"" group:"Events"`
	API           api.Settings `embed:"" group:"Events"`
	Topics        topic.Limits `embed:"" group:"Events"`

	Storage  store.Settings   `embed:"" group:"Storage"`
	Inbox    inbox.Settings   `embed:"" group:"Storage"`
	Webhooks webhook.Settings `embed:"" group:"Webhooks"`
	Feed     feed.Settings    `embed:"" group:"Timelines"`
	Boards   Boards           `embed:"" group:"Trending boards"`

	// Sockets, if its UDP is set, takes the place of Listen and APIListen.
	Sockets Sockets `kong:"-"`
	// Log is where the node logs. The default is nowhere.
	Log *slog.Logger `kong:"-"`
}

// DefaultConfig has the flags' defaults, and takes nothing from the environment.
func DefaultConfig() Config {
	var c Config
	if err := kong.ApplyDefaults(&c); err != nil {
		panic(err) // a tag is wrong
	}
	return c
}

// Check says what would stop a node from starting with c, short of opening a
// socket or the store. It changes nothing.
func (c *Config) Check() error {
	_, errCertificates := c.readCertificates(nil)
	_, errRoots := c.acmeRoots()
	return errors.Join(c.check(), c.checkSecrets(), errCertificates, errRoots)
}

// problems are all that is wrong with some settings.
type problems []error

func (p *problems) require(ok bool, format string, args ...any) {
	if !ok {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

// check says what is wrong with c's values, naming each setting as its flag.
func (c *Config) check() error {
	_, errBoards := heat.NewRules(c.Boards.Settings)
	p := problems{
		c.checkNumbers(), c.checkURLs(), c.checkCertificates(), c.checkCluster(), proto.CheckName("--node name", c.Node),
		c.Settings.Check(c.Limits), c.JWKS.Check(), c.Storage.Check(), c.Webhooks.Check(), c.Feed.Check(), errBoards,
	}
	require := p.require
	for _, listener := range [][2]string{{"listen", c.Listen}, {"api-listen", c.APIListen}, {"cluster-listen", cmp.Or(c.Cluster.ClusterListen, ":0")}} {
		_, _, err := splitAddr(listener[1])
		require(err == nil, "--%s is %q, not HOST:PORT", listener[0], listener[1])
	}
	require(!samePort(c.Listen, c.APIListen) && !samePort(c.Listen, c.Cluster.ClusterListen) && !samePort(c.APIListen, c.Cluster.ClusterListen),
		"--listen, --api-listen and --cluster-listen need different ports")
	for _, pattern := range c.PublicSubscribe {
		require(!proto.Reserved(pattern), "--public-subscribe: topics that start with $ can't be public")
	}
	require(!strings.HasPrefix(c.Data+"/", "~/"), "--data starts with ~, which only a shell expands: give the whole path")
	q := c.Queue
	require(c.Memory == 0 || c.Memory >= minMemory, "--memory must be at least %s", minMemory)
	require(c.Limits.MaxPayload <= maxPayloadCeiling, "--max-payload must be at most %d", maxPayloadCeiling)
	require(c.Limits.MaxTopic <= maxTopicCeiling, "--max-topic must be at most %d", maxTopicCeiling)
	require(q.QueueBytes >= c.Limits.MaxPayload, "--queue-bytes must be at least --max-payload")
	require(q.CoalesceAt <= q.ShedLowAt && q.ShedLowAt <= q.ShedOtherAt && q.ShedOtherAt <= 1,
		"--coalesce-at, --shed-low-at and --shed-other-at must rise in that order, to at most 1")
	return errors.Join(p...)
}

func splitAddr(addr string) (host string, port int, err error) {
	host, digits, err := net.SplitHostPort(addr)
	if err != nil {
		return "", 0, err
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	return host, int(n), err
}

// samePort reports whether two listeners are sure to be in each other's way.
func samePort(a, b string) bool {
	hostA, portA, errA := splitAddr(a)
	hostB, portB, errB := splitAddr(b)
	all := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	return errA == nil && errB == nil && portA != 0 && portA == portB && (hostA == hostB || all(hostA) || all(hostB))
}

// mayBeZero lists the numbers for which 0 makes sense though it is not the default.
var mayBeZero = []string{"queue-burst", "coalesce-at", "heat-gravity", "heat-momentum", "heat-rate", "heat-step"}

// mayBeAges say how long stored data is kept, which may be for good.
var mayBeAges = []string{"inbox-age", "feed-idle", "heat-idle"}

// checkNumbers goes through the flags, so that a new setting is checked too.
func (c *Config) checkNumbers() error {
	parser, err := kong.New(c)
	if err != nil {
		return err
	}
	var errs []error
	for _, flag := range parser.Model.Flags {
		var value float64
		switch {
		case flag.Target.CanInt():
			value = float64(flag.Target.Int())
		case flag.Target.CanFloat():
			value = flag.Target.Float()
		default:
			continue
		}
		// Settings are added and multiplied, which must not overflow.
		ceiling, most := float64(proto.MaxInt), strconv.FormatInt(proto.MaxInt, 10)
		if slices.Contains(mayBeAges, flag.Name) {
			ceiling, most = float64(20*proto.MaxDuration), "200 years"
		} else if flag.Target.Type() == reflect.TypeFor[time.Duration]() {
			ceiling, most = float64(proto.MaxDuration), "ten years"
		}
		switch zeroOK := flag.Default == "0" || slices.Contains(mayBeZero, flag.Name); {
		case value > ceiling:
			errs = append(errs, fmt.Errorf("--%s is too large: the most is %s", flag.Name, most))
		case value > 0, value == 0 && zeroOK:
		case zeroOK:
			errs = append(errs, fmt.Errorf("--%s must not be negative", flag.Name))
		default:
			errs = append(errs, fmt.Errorf("--%s must be more than 0", flag.Name))
		}
	}
	return errors.Join(errs...)
}
