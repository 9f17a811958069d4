package api

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const (
	keyedHead = "Host: a\r\nAuthorization: Bearer " + testKey + "\r\n"
	oneEvent  = `{"topic":"a","data":1}`
)

func rawPublish(head, body string) string {
	return fmt.Sprintf("%s%sContent-Length: %d\r\n\r\n%s", publishLine, head, len(body), body)
}

// rawRequests all leave their connection open.
var rawRequests = []string{
	rawPublish(keyedHead, oneEvent),
	rawPublish(keyedHead, oneEvent) + "\r\n",
	rawPublish(strings.ToLower(keyedHead)+"connection: Keep-Alive\r\n", "["+oneEvent+","+oneEvent+"]"),
	rawPublish(keyedHead, `{"topic":"busy","data":1}`),
	rawPublish(keyedHead, `{"topic":"a","nonsense":1}`),
	rawPublish(keyedHead, ""),
	rawPublish(keyedHead, oneEvent+strings.Repeat(" ", maxExpressBody-len(oneEvent))),
	rawPublish(keyedHead, oneEvent+strings.Repeat(" ", 3*expressBuffer)),
	rawPublish(keyedHead+"Cookie: "+strings.Repeat("c", expressBuffer)+"\r\n", oneEvent),
	rawPublish(keyedHead+"Note: 房间\r\n", oneEvent),
	rawPublish("Host: a\r\nAuthorization: Bearer wrong\r\n", oneEvent),
	rawPublish("Authorization: Bearer wrong\r\n"+keyedHead, oneEvent),
	rawPublish("Host: a\r\n", oneEvent),
	strings.ReplaceAll(rawPublish(keyedHead, oneEvent), "\r\n", "\n"),
	fmt.Sprintf("%s%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", publishLine, keyedHead, len(oneEvent), oneEvent),
	"GET /v1/publish HTTP/1.1\r\n" + keyedHead + "\r\n",
	"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n",
}

// served is an API on a socket. slow counts the requests that net/http took.
type served struct {
	*API
	addr string
	slow atomic.Int64
}

func serve(t *testing.T, publish func(*topic.Publication, func(topic.Receipt, error))) *served {
	s := &served{API: newAPI(&script{publish: publish})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.slow.Add(1)
		s.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	t.Cleanup(s.Close)
	s.addr = server.Listener.Addr().String()
	return s
}

func (s *served) dial(t *testing.T) (net.Conn, *bufio.Reader) {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", s.addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn, bufio.NewReader(conn)
}

func readAnswer(t *testing.T, from *bufio.Reader) string {
	t.Helper()
	answer, err := http.ReadResponse(from, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if _, dateErr := http.ParseTime(answer.Header.Get("Date")); err != nil || dateErr != nil {
		t.Fatal(err, dateErr)
	}
	answer.Header.Del("Date")
	return fmt.Sprint(answer.Status, answer.Header, string(body))
}

func TestAKeptConnectionAnswersAsANewOneDoes(t *testing.T) {
	s := serve(t, func(p *topic.Publication, done func(topic.Receipt, error)) {
		if p.Topic == "busy" {
			done(topic.Receipt{}, overloaded)
		} else {
			done(receipt, nil)
		}
	})
	want := map[string]string{}
	for _, request := range rawRequests {
		conn, answers := s.dial(t)
		_, _ = io.WriteString(conn, request)
		want[request] = readAnswer(t, answers)
	}

	random := rand.New(rand.NewPCG(1, 2))
	requests := make([]string, 600)
	for i := range requests {
		requests[i] = rawRequests[random.IntN(2)*random.IntN(len(rawRequests))]
	}
	conn, answers := s.dial(t)
	go func() { // pipelined, and cut anywhere
		for rest := strings.Join(requests, ""); rest != ""; {
			n := min(1+random.IntN(1<<random.IntN(14)), len(rest))
			_, _ = io.WriteString(conn, rest[:n])
			rest = rest[n:]
		}
	}()
	s.slow.Store(0)
	for i, request := range requests {
		if got := readAnswer(t, answers); got != want[request] {
			t.Fatalf("request %d, %.200q, got\n%s\nwant\n%s", i, request, got, want[request])
		}
	}
	if slow := int(s.slow.Load()); slow < len(requests)/4 || slow > len(requests)*3/4 {
		t.Errorf("net/http took %d of %d requests, so one way was hardly tried", slow, len(requests))
	}
}

func TestCloseFinishesAKeptConnectionsPublish(t *testing.T) {
	held := make(chan func(topic.Receipt, error))
	s := serve(t, func(p *topic.Publication, done func(topic.Receipt, error)) {
		if p.Topic == "held" {
			held <- done
		} else {
			done(receipt, nil)
		}
	})
	idle, idleAnswers := s.dial(t)
	busy, busyAnswers := s.dial(t)
	_, _ = io.WriteString(idle, rawRequests[0])
	_, _ = io.WriteString(busy, rawRequests[0]+rawPublish(keyedHead, `{"topic":"held","data":1}`))
	accepted := readAnswer(t, idleAnswers)
	readAnswer(t, busyAnswers)
	done := <-held

	closing, closed := context.WithCancel(t.Context())
	go func() {
		s.Close()
		closed()
	}()
	if _, err := idleAnswers.ReadByte(); err != io.EOF {
		t.Errorf("the idle connection got %v", err)
	}
	if closing.Err() != nil {
		t.Error("Close did not wait for the publish")
	}
	done(topic.Receipt{Stamp: receipt.Stamp, Status: proto.Published}, nil)
	if got := readAnswer(t, busyAnswers); got != accepted {
		t.Errorf("got %s", got)
	}
	<-closing.Done()
}

// Two readers that disagree on where a request ends would let one be hidden in another.
func FuzzPlainPublish(f *testing.F) {
	for _, request := range rawRequests {
		f.Add([]byte(request[:min(len(request), 300)]))
	}
	f.Add([]byte(rawPublish(keyedHead+"Content-Length: 1\r\n", oneEvent)))
	f.Add([]byte(rawPublish(keyedHead+"Transfer-Encoding: chunked\r\n", oneEvent)))
	f.Add([]byte(rawPublish(keyedHead+"Connection: close\r\n", oneEvent)))
	f.Add([]byte(rawPublish(keyedHead+" folded: x\r\n", oneEvent)))
	f.Fuzz(func(t *testing.T, input []byte) {
		got, verdict := plainPublish(input, maxExpressBody)
		if verdict != whole {
			return
		}
		for size := range got.size {
			if _, verdict := plainPublish(input[:size], maxExpressBody); verdict != partial {
				t.Fatalf("its first %d bytes are not partial", size)
			}
		}
		source := bufio.NewReader(bytes.NewReader(input))
		want, err := http.ReadRequest(source)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(want.Body)
		rest, _ := io.ReadAll(source)
		if err != nil || want.Close || !bytes.Equal(body, got.body) || len(input)-len(rest) != got.size ||
			want.Header.Get("Authorization") != string(got.authorization) {
			t.Fatalf("got %+v, and net/http %+v with %q, %v", got, want, body, err)
		}
	})
}
