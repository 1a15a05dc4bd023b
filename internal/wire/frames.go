package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/tmaxmax/go-sse"
)

// frameOverhead leaves room for the field names around the largest event.
const frameOverhead = 1 << 10

// An ErrorFrame is the data of a frame that the server named "error".
type ErrorFrame []byte

func (ErrorFrame) Error() string { return "stream: an error frame" }

// Frames reads a stream to its end, and returns why it ended: [io.EOF], an
// [ErrorFrame], [ErrTooLarge] or the error of body or of send. Before each read that
// may block, it hands the data of the frames so far to send, which may keep them.
func Frames(body io.Reader, send func(data []string) error) error {
	var cut []string
	last := 0 // how many were handed over last time
	flush := func() (err error) {
		if len(cut) > 0 {
			err, cut, last = send(cut), nil, len(cut)
		}
		return err
	}
	end := io.EOF
	for frame, err := range sse.Read(&frameReader{source: &burstReader{source: body, beforeRead: flush}}, &sse.ReadConfig{MaxEventSize: MaxEvent + frameOverhead}) {
		if errors.Is(err, bufio.ErrTooLong) {
			err = errTooLong
		} else if frame.Type == "error" {
			err = ErrorFrame(frame.Data)
		}
		if err != nil {
			end = err
			break
		}
		if frame.Type != "ping" && frame.Data != "" {
			cut = append(slices.Grow(cut, max(last-len(cut), 1)), frame.Data)
		}
	}
	if err := flush(); err != nil {
		return err
	}
	return end
}

// A frameReader returns only at the end of a frame or of its caller's buffer.
// go-sse scans an unfinished frame from its start after every read, which would
// make a large event cost quadratic time.
type frameReader struct {
	source io.Reader
	last   byte
}

func (r *frameReader) Read(p []byte) (n int, err error) {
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
