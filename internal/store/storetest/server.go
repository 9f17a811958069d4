package storetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

const startTimeout = 2 * time.Minute

// Server is a mongod or a mongos on loopback.
type Server struct {
	Addr    string
	Process *os.Process
	dir     string
	exited  chan struct{}
}

// StartMongod starts a mongod of the caller's own, with an empty temporary directory.
func StartMongod(args ...string) (*Server, error) {
	return start("mongod", append([]string{"--dbpath", ".", "--wiredTigerCacheSizeGB", "1"}, args...))
}

// StartMongos starts a router.
func StartMongos(args ...string) (*Server, error) { return start("mongos", args) }

// listenLow picks a port below those that the kernel gives out, so that no other
// test's socket takes it while the server starts.
func listenLow() (l net.Listener, err error) {
	for range 100 {
		if l, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", 30_000+rand.IntN(2_700))); err == nil {
			break
		}
	}
	return l, err
}

func start(name string, args []string) (*Server, error) {
	program, err := find(name)
	if err != nil {
		return nil, err
	}
	free, err := listenLow()
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: free.Addr().String(), exited: make(chan struct{})}
	_ = free.Close()
	if s.dir, err = os.MkdirTemp("", "buzz-"+name); err != nil {
		return nil, err
	}
	cmd := exec.Command(program, append(args,
		"--bind_ip", "127.0.0.1", "--port", strconv.Itoa(free.Addr().(*net.TCPAddr).Port), "--nounixsocket",
		"--logpath", "log", "--setParameter", "diagnosticDataCollectionEnabled=false")...)
	cmd.Dir, cmd.SysProcAttr = s.dir, dieWithParent()
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.dir))
	}
	s.Process = cmd.Process
	go func() {
		_ = cmd.Wait()
		close(s.exited)
	}()
	if err := s.await(); err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		s.Stop()
		return nil, fmt.Errorf("%s %w; its log ends:\n%s", name, err, log[max(len(log)-2000, 0):])
	}
	return s, nil
}

func (s *Server) await() error {
	deadline := time.After(startTimeout)
	for {
		if conn, err := net.Dial("tcp", s.Addr); err == nil {
			return conn.Close()
		}
		select {
		case <-s.exited:
			return errors.New("exited")
		case <-deadline:
			return errors.New("did not start listening")
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Stop kills the server and removes its files.
func (s *Server) Stop() {
	_ = s.Process.Kill()
	<-s.exited
	_ = os.RemoveAll(s.dir)
}

// find looks in .tools/mongodb of the working directory and its parents, and then on PATH.
func find(name string) (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if program, err := exec.LookPath(filepath.Join(dir, ".tools", "mongodb", "bin", name)); err == nil {
			return program, nil
		}
	}
	program, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is neither in .tools nor on PATH: run `task install:mongodb` to install it", name)
	}
	return program, nil
}
