package ndjson

import (
	"context"
	"net/http"
	"runtime"
	"sync"
	"weak"
)

// shutdowns maps a weak pointer to each server that has relayed to its shutdown
// context. RegisterOnShutdown cannot be undone, so it is called once a server.
var shutdowns sync.Map

// shutdownOf returns a context that ends when server.Shutdown is called.
func shutdownOf(server *http.Server) context.Context {
	key := weak.Make(server)
	known, ok := shutdowns.Load(key)
	if !ok {
		ctx, cancel := context.WithCancel(context.Background())
		server.RegisterOnShutdown(cancel)
		if known, ok = shutdowns.LoadOrStore(key, ctx); !ok {
			runtime.AddCleanup(server, func(key weak.Pointer[http.Server]) { shutdowns.Delete(key) }, key)
		}
	}
	return known.(context.Context)
}
