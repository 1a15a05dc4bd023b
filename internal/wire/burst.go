package wire

import (
	"io"
	"sync"
)

const burstSize = 64 << 10

var bursts = sync.Pool{New: func() any { return new([burstSize]byte) }}

// A burstReader reads a busy stream in large pieces, since each read costs a wake-up for the loop, and over
// HTTP/2 a write. It borrows its buffer only after a read that found more than it had room for, so a quiet stream has none.
type burstReader struct {
	source     io.Reader
	beforeRead func() error // of source

	busy   bool
	buffer *[burstSize]byte
	unread []byte // of buffer
	err    error  // follows unread
}

func (r *burstReader) Read(p []byte) (n int, err error) {
	if r.buffer == nil {
		if err := r.beforeRead(); err != nil {
			return 0, err
		}
		if !r.busy || len(p) >= burstSize {
			n, err = r.source.Read(p)
			r.busy = n == len(p)
			return n, err
		}
		r.buffer = bursts.Get().(*[burstSize]byte)
		n, r.err = r.source.Read(r.buffer[:])
		r.unread, r.busy = r.buffer[:n], n == burstSize
	}
	n = copy(p, r.unread)
	if r.unread = r.unread[n:]; len(r.unread) > 0 {
		return n, nil
	}
	bursts.Put(r.buffer)
	r.buffer, r.unread = nil, nil
	return n, r.err
}
