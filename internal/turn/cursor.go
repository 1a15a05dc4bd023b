package turn

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/agentstream/agentstream/backfill"
)

// ErrCursor means that a cursor is damaged or belongs to another session.
var ErrCursor = errors.New("stream: invalid cursor")

// A Position is everything that a [Reader] needs to carry on after an event: a
// cursor that has not been spelled yet. The zero value has no cursor.
type Position struct {
	mark backfill.Mark
	// While the input is awaited, first is its key and start is when it was sent, by
	// the sender's clock. Then they are the origin. Once the floor has passed that,
	// start is where to read from to learn what work is open, if open is not 0.
	first  backfill.Key
	start  int64
	queued slots
	seed   uint32 // see seedOf
	open   uint8  // how many workflow runs and subagents are tracked
	phase  phase
	flags  flags
}

// flags describe the turn that a Reader follows. Cursors store these values.
type flags uint8

const (
	inTurn       flags = 1 << iota // the next closing idle ends the loop
	awaiting                       // the turn's input has not been seen taken up
	leadIn                         // see backfill.Origin
	interrupting                   // the turn's inputs are all interrupts
	anonymous                      // the awaited input has no id
	answering                      // the turn is followed from an answer, so it began earlier
	unmet                          // the last verdict of the newest turn is
	allFlags     = 1<<iota - 1
)

func (f flags) has(flag flags) bool { return f&flag != 0 }

const (
	cursorVersion = 1
	cursorBytes   = 72
	cursorChars   = cursorBytes / 3 * 4
	cursorPayload = cursorBytes - crc32.Size
)

// seedOf starts a cursor's checksum, which so binds it to its session. It is never 0.
func seedOf(session string) uint32 { return uint32(backfill.KeyOf(session)) | 1 }

// Cursor spells p.
func (p *Position) Cursor() string {
	if p.seed == 0 {
		return ""
	}
	be := binary.BigEndian
	b := append(make([]byte, 0, cursorBytes), cursorVersion, byte(p.phase), byte(p.flags), p.open, 0, 0, 0, 0)
	b = be.AppendUint64(b, uint64(p.first))
	b = be.AppendUint64(b, uint64(p.start))
	b = be.AppendUint64(b, uint64(p.mark.Floor))
	b = be.AppendUint64(b, uint64(p.mark.Newest))
	b = be.AppendUint64(b, uint64(p.mark.Sum))
	b = be.AppendUint32(b, p.mark.Count)
	for _, slot := range p.queued {
		b = be.AppendUint32(b, slot)
	}
	return seal(p.seed, b)
}

// seal adds the checksum to a payload, and spells the result.
func seal(seed uint32, payload []byte) string {
	var text [cursorChars]byte
	base64.RawURLEncoding.Encode(text[:], binary.BigEndian.AppendUint32(payload, checksum(seed, payload)))
	return string(text[:])
}

func checksum(seed uint32, payload []byte) uint32 {
	return crc32.Update(seed, crc32.IEEETable, payload)
}

// Newest returns the newest stamp that was yielded before p.
func (p *Position) Newest() int64 { return p.mark.Newest }

// Rewind makes a position in a turn that is at work yield its window again.
func (p *Position) Rewind() {
	if p.phase == phaseRunning || p.phase == phasePaused {
		p.mark.Sum, p.mark.Count = 0, 0
	}
}

// StopReason returns the stop reason of the turn that had ended at a cursor, if any.
func StopReason(cursor string) string {
	b, err := decode(cursor)
	if err != nil || phase(b[1]) >= phaseCount || !phase(b[1]).closed() {
		return ""
	}
	return stopReasons[b[1]]
}

func decode(cursor string) ([]byte, error) {
	text := strings.TrimSpace(cursor)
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

// FirstTurn returns the start of a session, for a loop that ends with its first turn.
func FirstTurn(session string) Position {
	return Position{seed: seedOf(session), phase: phaseTaken, flags: inTurn}
}

// ThreadStart returns the start of a thread's log. A thread is made for a task, so an empty log has yet to begin.
func ThreadStart(thread string) Position { return Position{seed: seedOf(thread), phase: phaseTaken} }

// AfterIdle returns the place just after a listed idle, as if a log had begun with it. ran is
// the stamp at which the idle's turn last began to run, or 0. Nothing from before the idle is
// yielded, so the overlap only has to find the idle itself, and need not reach past ran.
func AfterIdle(session string, idle *backfill.Event, ran int64) Position {
	return Position{
		seed: seedOf(session), phase: phaseOfIdle(idle), first: idle.Key, start: idle.Stamp,
		mark: backfill.Mark{Floor: max(idle.Stamp-backfill.Overlap, min(ran, idle.Stamp)), Newest: idle.Stamp, Sum: idle.Key, Count: 1},
	}
}

// Idle returns the idle of a position that [AfterIdle] made, and otherwise 0.
func (p *Position) Idle() backfill.Key {
	if p.phase.closed() && p.mark.Count == 1 && p.mark.Sum == p.first && p.mark.Newest == p.start {
		return p.first
	}
	return 0
}

// Open reads a cursor of a session. The empty cursor is the session's start.
func Open(cursor, session string) (Position, error) {
	p := Position{seed: seedOf(session)}
	if cursor == "" {
		return p, nil
	}
	b, err := decode(cursor)
	if err != nil {
		return p, err
	}
	be := binary.BigEndian
	if be.Uint32(b[cursorPayload:]) != checksum(p.seed, b[:cursorPayload]) {
		return p, fmt.Errorf("%w: it is damaged, or from another session or thread", ErrCursor)
	}
	p.phase, p.flags, p.open = phase(b[1]), flags(b[2]), b[3]
	p.first, p.start = backfill.Key(be.Uint64(b[8:])), int64(be.Uint64(b[16:]))
	p.mark = backfill.Mark{
		Floor: int64(be.Uint64(b[24:])), Newest: int64(be.Uint64(b[32:])),
		Sum: backfill.Key(be.Uint64(b[40:])), Count: be.Uint32(b[48:]),
	}
	for i := range p.queued {
		p.queued[i] = be.Uint32(b[52+4*i:])
	}
	if p.phase >= phaseCount || p.flags > allFlags || min(p.start, p.mark.Floor, p.mark.Newest) < 0 {
		return p, fmt.Errorf("%w: it holds values that no loop writes", ErrCursor)
	}
	return p, nil
}
