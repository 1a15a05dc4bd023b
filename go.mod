module github.com/agentstream/agentstream

go 1.27.0

require (
	github.com/cenkalti/backoff/v7 v7.1.5
	github.com/go-faster/jx v1.2.0
	github.com/google/go-cmp v0.7.0
	github.com/tmaxmax/go-sse v0.12.0
	golang.org/x/sync v0.25.0
	golang.org/x/time v0.16.0
)

require (
	github.com/go-faster/errors v0.8.0 // indirect
	github.com/segmentio/asm v1.2.1 // indirect
	golang.org/x/sys v0.51.0 // indirect
)
