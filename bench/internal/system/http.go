package system

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// httpConnections is how many requests a backend may have open.
const httpConnections = 64

var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: httpConnections, DisableCompression: true}}

func (s *Site) bearer() http.Header {
	return http.Header{"Authorization": {"Bearer " + s.Secret}, "Content-Type": {"application/json"}}
}

func call(ctx context.Context, method, url string, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s %s: %s: %.200s", method, url, response.Status, answer)
	}
	return answer, err
}

// httpPublisher posts each event in a request of its own.
type httpPublisher struct {
	encode  func(Event) []byte
	bodies  chan []byte
	open    sync.WaitGroup
	failure atomic.Pointer[error]
}

func newHTTPPublisher(ctx context.Context, url string, header http.Header, encode func(Event) []byte) *httpPublisher {
	p := &httpPublisher{encode: encode, bodies: make(chan []byte)}
	for range httpConnections {
		go func() {
			for body := range p.bodies {
				if _, err := call(ctx, http.MethodPost, url, header, body); err != nil {
					p.failure.Store(&err)
				}
				p.open.Done()
			}
		}()
	}
	return p
}

func (p *httpPublisher) Publish(_ context.Context, events []Event) error {
	for _, e := range events {
		p.open.Add(1)
		p.bodies <- p.encode(e)
	}
	return nil
}

func (p *httpPublisher) Flush(context.Context) (int, error) {
	p.open.Wait()
	if err := p.failure.Load(); err != nil {
		return 0, *err
	}
	return 0, nil
}

func (p *httpPublisher) Close() error {
	close(p.bodies)
	return nil
}
