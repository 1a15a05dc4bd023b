package redisstore_test

import (
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/agentstream/agentstream/stream/redisstore"
)

// The contract that every Store shares is checked in internal/e2e, which may import both modules.

// startRedis runs redis-server on a loopback port, with its data in dir.
func startRedis(t *testing.T, client *redis.Client, dir string) (kill func()) {
	t.Helper()
	_, port, _ := net.SplitHostPort(client.Options().Addr)
	cmd := exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", dir, "--appendonly", "yes")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(kill)
	for deadline := time.Now().Add(time.Minute); client.DBSize(t.Context()).Err() != nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("redis-server did not start")
		}
	}
	return kill
}

func TestValuesOutlastARestartAndAnOutageIsAnError(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)})
	defer client.Close()
	_ = listener.Close()
	dir, store := t.TempDir(), redisstore.New(client)

	kill := startRedis(t, client, dir)
	if found, err := store.CompareAndSwap(t.Context(), "key", "", "value", time.Hour); found != "" || err != nil {
		t.Fatalf("got %q, %v", found, err)
	}
	kill()
	if _, err := store.CompareAndSwap(t.Context(), "key", "", "", 0); err == nil || !strings.HasPrefix(err.Error(), "redisstore: ") {
		t.Errorf("with Redis down, got %v", err)
	}
	startRedis(t, client, dir) // which has lost the script
	if found, err := store.CompareAndSwap(t.Context(), "key", "", "other", time.Minute); found != "value" || err != nil {
		t.Errorf("got %q, %v", found, err)
	}
	if ttl := client.TTL(t.Context(), "key").Val(); ttl < 50*time.Minute || ttl > time.Hour {
		t.Errorf("the key expires in %v", ttl)
	}
}
