package integration

import (
	"testing"

	"github.com/buzz/buzz/client"
)

func TestDurableMessageHandledAcrossAReconnectComesOnce(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	d, gate, seen := loopbackDevice(), newHandlerGate("1"), newSDKFeed(t)
	first := true
	c := n.connect(everything("ann"), client.Options{ListenPacket: d.listen, DialTCP: d.dial, OnMessage: func(e client.Event) {
		if seen.onEvent(e); first {
			first = false
			gate.onEvent(e)
		}
	}})
	n.sendDurable("ann", "1")
	receive(t, gate.reached)
	a := &sdkApp{Client: c, device: d, t: t}
	a.whileAway(func() {})
	a.send("sync", "0", client.PublishOptions{}) // by its answer, the inbox has been asked for
	close(gate.open)
	n.sendDurable("ann", "2")
	seen.want("1", "2")
	n.awaitInbox("ann", "", 0)
}
