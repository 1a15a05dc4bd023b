// Package memnet serves HTTP over in-memory pipes, which testing/synctest can wait on.
package memnet

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
)

// URL is a base URL for the client that [Serve] returns. Its host never resolves.
const URL = "http://memory.invalid"

// Serve runs server, and returns a client whose every request goes to it and a
// function that closes both.
func Serve(server *http.Server) (client *http.Client, stop func()) {
	l := &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	// To keep a connection alive, net/http drains a body that is closed early. That can wait on a
	// mutex for a read that is under way, and virtual time then stands still.
	transport := &http.Transport{DialContext: l.dial, Protocols: server.Protocols, DisableKeepAlives: true}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(l) })
	return &http.Client{Transport: transport}, func() {
		_ = server.Close()
		serving.Wait()
		transport.CloseIdleConnections()
	}
}

type listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *listener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return socket{near}, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "dial", Net: "memory", Err: net.ErrClosed}
	}
}

// A socket lets a write to a server that has left succeed, as a real one does at first. Otherwise
// net/http would race that failure against a refusal that the server has sent before the body's end.
type socket struct{ net.Conn }

func (s socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if errors.Is(err, io.ErrClosedPipe) {
		return len(p), nil
	}
	return n, err
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Name: "memory", Net: "memory"} }
