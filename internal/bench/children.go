package main

import (
	"bufio"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
)

// roleVariable makes this program a server: "canned", or a bare reverse proxy for the URL that it holds.
const roleVariable = "AGENTSTREAM_BENCH_ROLE"

// startChild runs a server in a process of its own, so that its heap and CPU are not counted.
func startChild(role string) (urls []string, stop func()) {
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	return strings.Fields(must(bufio.NewReader(stdout).ReadString('\n'))), func() {
		check(stdin.Close())
		check(cmd.Wait())
	}
}

// play serves until standard input closes.
func play(role string) {
	log.SetOutput(io.Discard) // readers leave in mid-stream
	if role == "canned" {
		handler := canned()
		fmt.Println(newServer(handler, false).URL, newServer(handler, true).URL)
	} else {
		proxy, transport := httputil.NewSingleHostReverseProxy(must(url.Parse(role))), http.DefaultTransport.(*http.Transport)
		transport.MaxIdleConnsPerHost = 64 // as in the gateway
		fmt.Println(newServer(proxy, false).URL)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func newServer(handler http.Handler, secure bool) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	if server.EnableHTTP2 = secure; secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	return server
}

// trustTestServers has each contender's default transport, here and in children, trust httptest's certificate.
func trustTestServers() (undo func()) {
	server, file := newServer(nil, true), must(os.CreateTemp("", "bench-*.pem"))
	defer server.Close()
	check(pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	check(file.Close())
	check(os.Setenv("SSL_CERT_FILE", file.Name()))
	return func() { check(os.Remove(file.Name())) }
}
