package stream

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/agentstream/agentstream/backfill"
)

// A Cursor names a place in one session, for [After]. It is 96 URL-safe
// characters, stays valid in later releases, and holds no text of the session.
//
// It is safe to take one from a browser: a cursor grants no access, and a
// damaged or foreign one gives [ErrCursor].
type Cursor string

// A position is everything that a loop needs to carry on after an event.
type position struct {
	mark     backfill.Mark
	progress progress
	queued   slots
	session  uint32 // see sessionSeed
}

const (
	cursorVersion = 1
	cursorBytes   = 72
	cursorChars   = cursorBytes / 3 * 4
	cursorPayload = cursorBytes - crc32.Size
)

// sessionSeed starts a cursor's checksum, which so binds it to its session. It is never 0.
func sessionSeed(id string) uint32 { return uint32(backfill.KeyOf(id)) | 1 }

// Cursor returns the place just after e. A preview has the cursor of the event
// before it. It is empty for an Event that no loop yielded.
func (e Event) Cursor() Cursor {
	p := &e.after
	if p.session == 0 {
		return ""
	}
	be := binary.BigEndian
	b := append(make([]byte, 0, cursorBytes), cursorVersion, byte(p.progress.phase), byte(p.progress.flags), p.progress.runs)
	b = be.AppendUint32(b, p.progress.runBits)
	b = be.AppendUint64(b, uint64(p.progress.first))
	b = be.AppendUint64(b, uint64(p.progress.start))
	b = be.AppendUint64(b, uint64(p.mark.Floor))
	b = be.AppendUint64(b, uint64(p.mark.Newest))
	b = be.AppendUint64(b, uint64(p.mark.Sum))
	b = be.AppendUint32(b, p.mark.Count)
	for _, slot := range p.queued {
		b = be.AppendUint32(b, slot)
	}
	return seal(p.session, b)
}

// seal adds the checksum to a payload, and spells the result.
func seal(seed uint32, payload []byte) Cursor {
	var text [cursorChars]byte
	base64.RawURLEncoding.Encode(text[:], binary.BigEndian.AppendUint32(payload, checksum(seed, payload)))
	return Cursor(text[:])
}

func checksum(seed uint32, payload []byte) uint32 {
	return crc32.Update(seed, crc32.IEEETable, payload)
}

// StopReason returns the stop reason of the turn that had ended at c, or
// "terminated". It is empty in mid-turn, and for a reason this package does not know.
func (c Cursor) StopReason() string {
	b, err := c.decode()
	if err != nil || phase(b[1]) >= phaseCount || !phase(b[1]).closed() {
		return ""
	}
	return stopReasons[b[1]]
}

func (c Cursor) decode() ([]byte, error) {
	text := strings.TrimSpace(string(c))
	if len(text) != cursorChars {
		return nil, fmt.Errorf("%w: it has %d characters, not %d", ErrCursor, len(text), cursorChars)
	}
	b, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(b) != cursorBytes {
		return nil, fmt.Errorf("%w: it is not base64url", ErrCursor)
	}
	if b[0] != cursorVersion {
		return nil, fmt.Errorf("%w: version %d is not known to this release", ErrCursor, b[0])
	}
	return b, nil
}

// position opens c for a session. The empty cursor is the session's start.
func (c Cursor) position(sessionID string) (position, error) {
	p := position{session: sessionSeed(sessionID)}
	if c == "" {
		return p, nil
	}
	b, err := c.decode()
	if err != nil {
		return p, err
	}
	be := binary.BigEndian
	if be.Uint32(b[cursorPayload:]) != checksum(p.session, b[:cursorPayload]) {
		return p, fmt.Errorf("%w: it is damaged, or from another session", ErrCursor)
	}
	p.progress = progress{
		phase: phase(b[1]), flags: turnFlags(b[2]), runs: b[3], runBits: be.Uint32(b[4:]),
		first: backfill.Key(be.Uint64(b[8:])), start: int64(be.Uint64(b[16:])),
	}
	p.mark = backfill.Mark{
		Floor: int64(be.Uint64(b[24:])), Newest: int64(be.Uint64(b[32:])),
		Sum: backfill.Key(be.Uint64(b[40:])), Count: be.Uint32(b[48:]),
	}
	for i := range p.queued {
		p.queued[i] = be.Uint32(b[52+4*i:])
	}
	if p.progress.phase >= phaseCount || p.progress.flags > allTurnFlags || min(p.progress.start, p.mark.Floor, p.mark.Newest) < 0 {
		return p, fmt.Errorf("%w: it holds values that no loop writes", ErrCursor)
	}
	return p, nil
}
