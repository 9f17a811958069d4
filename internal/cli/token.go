package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/buzz/buzz/internal/auth"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

type tokenCmd struct {
	node.Secrets `embed:""`

	User        string        `required:"" help:"Whom the token is for." placeholder:"ID"`
	Device      string        `help:"Which of the user's devices it is for." placeholder:"NAME"`
	Subscribe   []string      `help:"Patterns that the user may subscribe to." placeholder:"PATTERN"`
	Publish     []string      `help:"Patterns that the user may publish normal and low events to." placeholder:"PATTERN"`
	PublishHigh []string      `help:"Patterns that the user may publish events of any priority to." placeholder:"PATTERN"`
	SharedKeys  []string      `help:"Patterns on which the user's keys and ids are everybody's." placeholder:"PATTERN"`
	Info        string        `help:"JSON that others see of the user in a topic's presence." placeholder:"JSON"`
	TTL         time.Duration `default:"1h" help:"How long the token lasts."`
}

func (c *tokenCmd) Run(stdio Stdio) error {
	secret, err := c.FindTokenSecret()
	if err != nil {
		return err
	}
	// The length of a pattern is for the node to judge, by its own max-topic.
	authority, err := auth.New(auth.Config{Secret: secret, Limits: proto.Limits{MaxTopic: proto.MaxHello}})
	if err != nil {
		return err
	}
	defer authority.Close()
	token, _, err := authority.Mint(proto.Grants{
		User: c.User, Device: c.Device,
		Subscribe: c.Subscribe, Publish: c.Publish, PublishHigh: c.PublishHigh, SharedKeys: c.SharedKeys,
		Info: c.Info,
	}, c.TTL)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(stdio.Out, token)
	return err
}

type keysCmd struct {
	node.Secrets `embed:""`
}

func (c *keysCmd) Run(stdio Stdio) error {
	key, errKey := c.FindAPIKey()
	secret, errSecret := c.FindTokenSecret()
	if err := cmp.Or(errKey, errSecret); err != nil {
		return err
	}
	_, err := fmt.Fprintf(stdio.Out, "BUZZ_API_KEY=%s\nBUZZ_TOKEN_SECRET=%s\n", key, secret)
	return err
}
