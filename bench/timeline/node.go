package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/feed"
)

const (
	apiAddr     = "127.0.0.1:18480"
	clientsAddr = "127.0.0.1:14433"
	connections = 2

	star, nobody = "star", "nobody"
	fewFollowers = 10
	online       = 1000
	rounds       = 50
)

// node is the real binary on its default settings.
type node struct {
	key  string
	http *http.Client
}

func (o *options) withNode(ctx context.Context, do func(*node) error) error {
	if err := o.requireLoaded(); err != nil {
		return err
	}
	n := &node{key: rand.Text() + rand.Text(), http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	cmd := exec.CommandContext(ctx, o.buzz, "serve", "--data", o.data, "--listen", clientsAddr, "--api-listen", apiAddr)
	cmd.Env, cmd.SysProcAttr = []string{"BUZZ_API_KEY=" + n.key}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	process, err := rig.Start(cmd, nil, filepath.Join(o.data, "log"))
	if err != nil {
		return err
	}
	defer process.Close()
	for n.call(ctx, http.MethodGet, "/v1/cluster", nil, new(any)) != nil {
		if err := errors.Join(process.Err(), ctx.Err()); err != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
	return do(n)
}

func (n *node) call(ctx context.Context, method, path string, body []byte, into any) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+apiAddr+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+n.key)
	resp, err := n.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return errors.Join(fmt.Errorf("%s %s: %s %s", method, path, resp.Status, answer), err)
	}
	return json.Unmarshal(answer, into)
}

func (n *node) post(ctx context.Context, p feed.Post) error {
	return n.call(ctx, http.MethodPost, "/v1/posts", fmt.Appendf(nil, `{"author":%q,"data":%s}`, p.Author, p.Data), new(any))
}

// scroll reads a user's first pages, and times each.
func (n *node) scroll(ctx context.Context, user string, times []stats.Histogram) error {
	var page struct {
		Posts []struct{}
		Next  string
	}
	for i := range times {
		began := time.Now()
		if err := n.call(ctx, http.MethodGet, "/v1/users/"+user+"/timeline?limit=10&cursor="+page.Next, nil, &page); err != nil {
			return err
		}
		if times[i].Add(time.Since(began)); full(len(page.Posts)) != nil {
			return full(len(page.Posts))
		}
	}
	return nil
}

func (o *options) http(ctx context.Context) error {
	return o.withNode(ctx, func(n *node) error {
		stop := o.keepPosting(ctx, n.post)
		for _, warm := range []bool{false, true} {
			// One reader in 82 scrolls to page 10, which makes 90% of reads first pages.
			times, began := make([]stats.Histogram, 10), time.Now()
			err := inParallel(ctx, connections, 0, connections, func(ctx context.Context, worker int) (err error) {
				for r, i := seeded(int(began.UnixMilli()), worker), 0; err == nil && time.Since(began) < o.duration; i++ {
					pages := times[:1]
					if i%82 == 0 {
						pages = times
					}
					err = n.scroll(ctx, userName(r.IntN(o.users)), pages)
				}
				return err
			})
			if err != nil {
				return errors.Join(err, stop())
			}
			first, tenth := &times[0], &times[9]
			fmt.Printf("%d users, warm: %v. Page 1, %d reads: p50 %.2f ms, p99 %.2f ms. Page 10, %d reads: p50 %.2f ms, p99 %.2f ms.\n",
				o.users, warm, first.Count(), first.Millis(0.5), first.Millis(0.99), tenth.Count(), tenth.Millis(0.5), tenth.Millis(0.99))
			if warm {
				o.judge(first.Millis(0.99) <= 5, "Page 1's p99 within 5 ms")
				o.judge(tenth.Millis(0.5) <= 2*first.Millis(0.5), "Page 10's median within 2× page 1's")
				o.judge(tenth.Millis(0.99) <= 2*first.Millis(0.99), "Page 10's p99 within 2× page 1's")
			}
		}
		return stop()
	})
}

// audience is the online followers. arrived gets the time when the last of them has had a post.
type audience struct {
	waiting atomic.Int64
	arrived chan time.Time
	clients []*client.Client
}

func (a *audience) join(ctx context.Context, n *node) error {
	backend, err := client.NewBackend("http://"+apiAddr, n.key, client.BackendOptions{HTTP: n.http})
	if err != nil {
		return err
	}
	defer backend.Close()
	return inParallel(ctx, readers, 0, online, func(ctx context.Context, i int) error {
		creds, err := backend.Credentials(ctx, client.CredentialsRequest{User: fanName(i)})
		if err != nil {
			return err
		}
		if a.clients[i], err = client.Connect(client.Options{Credentials: client.Fixed(creds), Transport: client.QUIC}); err != nil {
			return err
		}
		sub, err := a.clients[i].WatchTimeline("", client.TimelineOptions{OnPost: func(client.Post) {
			if a.waiting.Add(-1) == 0 {
				a.arrived <- time.Now()
			}
		}})
		if err != nil {
			return err
		}
		return sub.Ready(ctx)
	})
}

func (o *options) celebrity(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return o.withNode(ctx, func(n *node) error {
		a := &audience{arrived: make(chan time.Time, 1), clients: make([]*client.Client, online)}
		if err := a.join(ctx, n); err != nil {
			return err
		}
		time.Sleep(2 * time.Second) // new connections are busy probing their paths
		var answered, reached [2]stats.Histogram
		var late []int
		for round := range 2 * rounds {
			runtime.GC() // followers would have a machine each, and not one heap
			time.Sleep(100 * time.Millisecond)
			who, p := round%2, nthPost(round, o.users)
			p.Author = []string{nobody, star}[who]
			a.waiting.Store([]int64{fewFollowers, online}[who])
			began := time.Now()
			if err := n.post(ctx, p); err != nil {
				return err
			}
			answered[who].Add(time.Since(began))
			select {
			case at := <-a.arrived:
				if reached[who].Add(at.Sub(began)); who == 1 && at.Sub(began) > 100*time.Millisecond {
					late = append(late, round/2+1)
				}
			case <-ctx.Done():
				return fmt.Errorf("%d followers never got a post", a.waiting.Load())
			}
		}
		few, many := answered[0].Millis(0.5), answered[1].Millis(0.5)
		o.judge(many <= 2*few, "Median answer with %d followers %.2f ms, and with %d %.2f ms (2×)", o.fans, many, fewFollowers, few)
		o.judge(len(late) == 0, "The last of %d online followers has it after %.0f ms at the median, %.0f ms at worst, of %d posts. Those over 100 ms: %v",
			online, reached[1].Millis(0.5), reached[1].Millis(1), rounds, late)
		return nil
	})
}
