package integration

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/buzz/buzz/client/mobile"
	"github.com/buzz/buzz/proto"
)

// phoneApp is both of the wrapper's interfaces.
type phoneApp struct {
	*sdkFeed
	creds  proto.Credentials
	states chan string
}

func (p *phoneApp) Credentials() ([]byte, error)             { return json.Marshal(p.creds) }
func (p *phoneApp) OnState(status string, _ *mobile.Failure) { p.states <- status }
func (p *phoneApp) OnMessage(e *mobile.Event)                { p.seen <- "message " + string(e.Data) }
func (p *phoneApp) OnEvent(e *mobile.Event)                  { p.seen <- e.Priority + " " + string(e.Data) }
func (p *phoneApp) OnGap(g *mobile.Gap)                      { p.seen <- "gap " + g.Reason }
func (p *phoneApp) OnLive(incomplete bool)                   { p.lives <- incomplete }
func (p *phoneApp) OnError(f *mobile.Failure)                { p.seen <- "error " + f.Code }

func TestMobileWrapper(t *testing.T) {
	n := startNode(t)
	app := &phoneApp{newSDKFeed(t), n.credentials(everything("ann")), make(chan string, 64)}
	c := must(mobile.Connect(app, filepath.Join(t.TempDir(), "cache")))
	defer c.Close()
	must(c.Subscribe("news", nil, app))
	app.live()
	if err := c.Publish("news", []byte("1"), &mobile.PublishOptions{Priority: "high"}); err != nil {
		t.Fatal(err)
	}
	app.want("high 1")
	wantRefusal(t, c.Publish("news", nil, &mobile.PublishOptions{Priority: "urgent"}), proto.CodeInvalid)
	must(c.Subscribe("$server", nil, app))
	app.want("error forbidden")

	if err := c.Suspend(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the user is offline", func() bool { return !n.userOnline("ann") })
	n.publish(`{"user":"ann","data":2}`)
	c.Resume()
	app.want("message 2")
	for _, want := range []string{"connected", "suspended", "connecting", "connected"} {
		if got := receive(t, app.states); got != want {
			t.Fatalf("the state is %s, want %s", got, want)
		}
	}
	c.NetworkChanged()
	n.emit("news", "3")
	app.want("normal 3")
}
