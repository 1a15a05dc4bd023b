package main

import (
	"bufio"
	"bytes"
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// gateway compares examples/gateway with a bare reverse proxy. Each is a process of its own, and is read over HTTP/1.1.
func gateway(api servers) {
	dir := must(os.MkdirTemp("", "bench"))
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "gateway")
	check(exec.Command("go", "build", "-C", "../..", "-o", program, "./examples/gateway").Run())
	for _, p := range api.protocols() {
		ctx, stop := context.WithCancel(ctx)
		cmd := exec.CommandContext(ctx, program, "-port", "0", "-upstream", p.url)
		stderr := must(cmd.StderrPipe())
		check(cmd.Start())
		words := strings.Fields(must(bufio.NewReader(stderr).ReadString('\n')))
		bare, stopBare := startChild(p.url)
		for _, w := range selected() {
			through := func(url string) func() { return repeated(w, func() int { return countFrames(url, "turn."+w.id) }) }
			t := race(through(words[len(words)-1]), through(bare[0]))
			costs("The gateway ÷ a bare proxy"+p.suffix, w, t[0], t[1])
		}
		stopBare()
		stop()
		_ = cmd.Wait() // it has been killed
	}
}

// countFrames opens a stream, sends, and counts frames up to the idle, with as little work as it can.
func countFrames(url, id string) int {
	req := must(http.NewRequest(http.MethodGet, url+"/v1/sessions/"+id+"/events/stream?event_deltas[]=agent.message", nil))
	req.Header.Set("X-Api-Key", "bench")
	resp := must(http.DefaultClient.Do(req))
	defer resp.Body.Close()
	sendByHand(url, id)
	var lines lineCounter
	var end tail
	for buf := make([]byte, 64<<10); !bytes.HasSuffix(end, []byte(idleType+"\"}\n\n")); {
		read := buf[:must(resp.Body.Read(buf))]
		must(lines.Write(read))
		must(end.Write(read))
	}
	return int(lines) / 3 // a comment has two
}
