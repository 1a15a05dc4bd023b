package ndjson

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/agentstream/agentstream/stream"
)

// ErrCut means that a body ended, or broke, before its closing line. Resume from [Decoder.Cursor].
var ErrCut = errors.New("ndjson: the response was cut")

// maxLine leaves room for the largest event and the line around it.
const maxLine = 33 << 20

// A Decoder reads the lines of one response. It is not safe for concurrent use.
type Decoder struct {
	r      *bufio.Reader
	count  int
	cursor stream.Cursor
	err    error
}

// NewDecoder returns a Decoder that reads from r.
func NewDecoder(r io.Reader) *Decoder { return &Decoder{r: bufio.NewReaderSize(r, 32<<10)} }

// Next returns the next line, whatever its type. After the closing line, which may
// be of [TypeError], it returns [io.EOF]. A body with no closing line gives
// [ErrCut], and a line over 33 MiB gives [stream.ErrTooLarge]. Errors are final.
func (d *Decoder) Next() (Line, error) {
	for d.err == nil {
		text, readErr := d.readLine()
		d.count++
		if text = bytes.TrimSpace(text); len(text) == 0 && readErr == nil {
			continue
		}
		var line Line
		switch err := line.parse(text); {
		case errors.Is(readErr, stream.ErrTooLarge):
			d.err = readErr
		case err == nil && (readErr == nil || line.closing()):
			if line.Cursor != "" {
				d.cursor = line.Cursor
			}
			if line.closing() {
				d.err = io.EOF
			}
			return line, nil
		case readErr == nil:
			d.err = fmt.Errorf("ndjson: line %d: %w", d.count, err)
		case errors.Is(readErr, io.EOF): // not wrapped: a cut must never pass for the end
			d.err = ErrCut
		default:
			d.err = fmt.Errorf("%w: %w", ErrCut, readErr)
		}
	}
	return Line{}, d.err
}

// Cursor returns the newest cursor read, or "" if there has been none.
func (d *Decoder) Cursor() stream.Cursor { return d.cursor }

func (d *Decoder) readLine() ([]byte, error) {
	var long []byte
	for {
		part, err := d.r.ReadSlice('\n')
		switch {
		case len(long)+len(part) > maxLine:
			return nil, fmt.Errorf("%w: a line is over %d MiB", stream.ErrTooLarge, maxLine>>20)
		case errors.Is(err, bufio.ErrBufferFull):
			long = append(long, part...)
		case long != nil:
			return append(long, part...), err
		default:
			return part, err
		}
	}
}
