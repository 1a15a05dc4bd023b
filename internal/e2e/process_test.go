package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const module = "github.com/agentstream/agentstream"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// command runs a program in dir, and returns what it prints on standard output.
func command(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

// installRelay builds the example as its users do, and returns the program's path.
func installRelay(t *testing.T) string {
	t.Helper()
	bin := t.TempDir()
	command(t, "../..", []string{"GOBIN=" + bin}, "go", "install", "./examples/relay")
	return filepath.Join(bin, "relay")
}

func start(t *testing.T, cmd *exec.Cmd) (kill func()) {
	t.Helper()
	check(t, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(kill)
	return kill
}

// startRelay runs the relay example in an empty folder, and returns its address.
func startRelay(t *testing.T, program string, env []string, args ...string) (addr string, kill func()) {
	t.Helper()
	cmd := exec.Command(program, append([]string{"-port", "0"}, args...)...)
	cmd.Dir, cmd.Env = t.TempDir(), env
	stderr, err := cmd.StderrPipe()
	check(t, err)
	kill = start(t, cmd)
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	_, addr, ok := strings.Cut(strings.TrimSpace(line), "open http://")
	if !ok {
		t.Fatalf("the relay said %q", line)
	}
	return addr, kill
}

// startNginx proxies to primary, and to backup once that fails.
func startNginx(t *testing.T, primary, backup string) (addr string) {
	t.Helper()
	return startNginxFor(t, fmt.Sprintf("upstream replicas { server %s; server %s backup; }", primary, backup))
}

// startNginxFor proxies to an upstream block. It buffers, as nginx does by default, and compresses the relay's lines.
func startNginxFor(t *testing.T, upstream string) (addr string) {
	t.Helper()
	addr, dir := freeAddress(t), t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, `
daemon off; master_process off; pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  gzip on; gzip_types application/x-ndjson text/event-stream; gzip_proxied any;
  %s
  server {
    listen %s;
    location / { proxy_pass http://replicas; proxy_http_version 1.1; proxy_set_header Host $http_host; }
  }
}`, upstream, addr), 0o600))
	start(t, exec.Command("nginx", "-p", dir, "-c", "nginx.conf", "-e", "error.log"))
	eventually(t, "nginx to listen", func() bool { return listens(addr) })
	return addr
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, listener.Close())
	return listener.Addr().String()
}

func listens(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	return err == nil && conn.Close() == nil
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
