package stream

import (
	"bytes"
	"io"
)

// A frameReader returns only at the end of a frame or of its caller's buffer.
// go-sse scans an unfinished frame from its start after every read, which would
// make a large event cost quadratic time.
type frameReader struct {
	source     io.Reader
	beforeRead func() error
	last       byte
}

func (r *frameReader) Read(p []byte) (n int, err error) {
	if err := r.beforeRead(); err != nil {
		return 0, err
	}
	for ended := false; !ended && err == nil && n < len(p); {
		var got int
		if got, err = r.source.Read(p[n:]); got > 0 {
			chunk := p[n : n+got]
			ended = hasBlankLine([]byte{r.last, chunk[0]}) || hasBlankLine(chunk)
			r.last = chunk[got-1]
			n += got
		}
	}
	return n, err
}

func hasBlankLine(b []byte) bool {
	return bytes.Contains(b, []byte("\n\n")) || bytes.Contains(b, []byte("\n\r")) || bytes.Contains(b, []byte("\r\r"))
}
