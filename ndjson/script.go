package ndjson

import (
	_ "embed"
	"fmt"
	"hash/crc32"
	"net/http"
	"strings"
	"time"
)

//go:embed agentstream.js
var script string

// Script returns a handler that serves the browser's reader, an ES module with no
// dependencies. docs/protocol.md describes it.
func Script() http.Handler {
	etag := fmt.Sprintf(`"%08x"`, crc32.ChecksumIEEE([]byte(script)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("ETag", etag)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(script))
	})
}
