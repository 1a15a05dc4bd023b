package chat

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/stream"
)

const (
	// maxRecent events are remembered in a place, in recentSize bytes each.
	maxRecent, recentSize = 8, 6
	// maxPlaced calls fit in an id, which comes back in a header.
	maxPlaced = 32
	maxID     = 16 << 10
)

// A place is what a client has had of a run, and what it is owed for the events up to the cursor.
//
// Invariant: a run that goes on from the place of any frame gives the client exactly what it lacks.
type place struct {
	cursor stream.Cursor
	frames uint64 // so that no two ids are the same
	flags  flag
	ending string       // the stop reason, once the turn has ended
	upTo   backfill.Key // the newest event, which a snapshot must reach
	recent []byte       // hashes of the last things told, for a cursor whose events repeat
	texts  []text       // begun, and not ended
	calls  []call       // with no result, oldest first

	subagents []subagent
}

type flag uint16

const (
	begun       flag = 1 << iota
	spoke            // the run has had text or a call
	asking           // what comes next needs a Step, once no call waits for the client
	interrupted      //
	stale            // the client has text that is not in the log
	rejoining        // it has yet to get its first snapshot
	cleared          // it has had the empty snapshot that goes before a whole one
	crowded          // it may have calls that are not in the place
	finished         // it has had the last frame
)

func (p *place) is(f flag) bool { return p.flags&f != 0 }

// find returns where a key is in recent, or -1.
func (p *place) find(key backfill.Key) int {
	var hash [8]byte
	binary.LittleEndian.PutUint64(hash[:], uint64(key))
	for at := 0; at+recentSize <= len(p.recent); at += recentSize {
		if [recentSize]byte(p.recent[at:]) == [recentSize]byte(hash[:]) {
			return at
		}
	}
	return -1
}

// isNew reports whether something has not been told lately.
func (p *place) isNew(key backfill.Key) bool { return p.find(key) < 0 }

// remember makes a key the newest, so that recent is in the log's order. It reports whether the key is new.
func (p *place) remember(key backfill.Key) bool {
	at := p.find(key)
	if at >= 0 || len(p.recent) >= maxRecent*recentSize {
		p.recent = slices.Delete(p.recent, max(at, 0), max(at, 0)+recentSize)
	}
	p.recent = binary.LittleEndian.AppendUint64(p.recent, uint64(key))
	p.recent = p.recent[:len(p.recent)-8+recentSize]
	return at < 0
}

// bookmark returns the part of p that the client's next run needs, and cannot tell from the client's messages.
func (p *place) bookmark() string {
	return string(p.cursor) + "." + base64.RawURLEncoding.EncodeToString(p.recent)
}

// openAt takes up a bookmark. A damaged one is a cursor that the session refuses, or only repeats more.
func (p *place) openAt(bookmark string) {
	_, recent, _ := strings.Cut(bookmark, ".")
	p.cursor = cursorOf(bookmark)
	p.recent, _ = base64.RawURLEncoding.DecodeString(recent[:min(len(recent), base64.RawURLEncoding.EncodedLen(maxRecent*recentSize))])
}

func cursorOf(bookmark string) stream.Cursor {
	cursor, _, _ := strings.Cut(bookmark, ".")
	return stream.Cursor(cursor)
}

// An id is its version, the cursor and the rest in base64, with dots between them. The
// version begins with "e" in the last frame of a run, which is all that a browser reads of it.
const goingOn, ended = "r1.", "e1."

// appendID spells p. It uses c for scratch.
func (p *place) appendID(id []byte, c *codec) []byte {
	version := goingOn
	if p.is(finished) {
		version = ended
	}
	c.bytes = c.bytes[:0]
	p.code(c)
	id = append(append(append(id, version...), p.cursor...), '.')
	return base64.RawURLEncoding.AppendEncode(id, c.bytes)
}

func parsePlace(id string) (p place, _ error) {
	parts := strings.SplitN(id, ".", 3)
	if len(id) > maxID || len(parts) != 3 || parts[0]+"." != goingOn && parts[0]+"." != ended {
		return p, stream.ErrCursor
	}
	bytes, err := base64.RawURLEncoding.DecodeString(parts[2])
	c := codec{bytes: bytes, reading: true}
	if p.code(&c); err != nil || c.damaged || len(c.bytes) > 0 || !p.is(begun) {
		return place{}, stream.ErrCursor
	}
	p.cursor = stream.Cursor(parts[1])
	return p, nil
}

// code writes or reads all but the cursor.
func (p *place) code(c *codec) {
	number(c, &p.frames, 1<<62)
	number(c, &p.flags, finished<<1)
	if p.is(stale) {
		number(c, &p.upTo, ^backfill.Key(0))
	}
	chars(c, &p.ending)
	chars(c, &p.recent)
	for i := range length(c, &p.texts, maxTexts) {
		t := &p.texts[i]
		chars(c, &t.id)
		number(c, &t.flags, textFlags)
		number(c, &t.size, 1<<30)
		number(c, &t.sum, ^uint32(0))
	}
	placed := p.calls[max(len(p.calls)-maxPlaced, 0):]
	for i := range length(c, &placed, maxPlaced) {
		k := &placed[i]
		chars(c, &k.ID)
		chars(c, &k.Thread)
		number(c, &k.stage, asked)
		number(c, &k.Waits, Output)
		number(c, &k.Outcome, Cancelled)
		number(c, &k.answer, answeredHere)
		if k.stage < described {
			chars(c, &k.Name)
			chars(c, &k.Server)
		}
	}
	if c.reading {
		p.calls = placed
	}
	for i := range length(c, &p.subagents, maxSubagents) {
		s := &p.subagents[i]
		chars(c, &s.thread)
		chars(c, &s.id)
		chars(c, &s.result)
		number(c, &s.interrupted, 1)
		if number(c, &s.stage, started); s.stage == untold {
			chars(c, &s.name)
		}
	}
}

// A codec writes values, or reads them back, so that their order is stated once.
type codec struct {
	bytes            []byte
	reading, damaged bool
}

// number codes n, which is at most limit.
func number[N ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int](c *codec, n *N, limit N) {
	if !c.reading {
		c.bytes = binary.AppendUvarint(c.bytes, uint64(*n))
		return
	}
	value, size := binary.Uvarint(c.bytes)
	if c.damaged = c.damaged || size <= 0 || value > uint64(limit); !c.damaged {
		*n, c.bytes = N(value), c.bytes[size:]
	}
}

func chars[S string | []byte](c *codec, s *S) {
	size := len(*s)
	if number(c, &size, len(c.bytes)-1); !c.reading {
		c.bytes = append(c.bytes, *s...)
	} else if c.damaged = c.damaged || size > len(c.bytes); !c.damaged {
		*s, c.bytes = S(c.bytes[:size:size]), c.bytes[size:]
	}
}

// length codes that of a slice, and returns it.
func length[E any](c *codec, s *[]E, limit int) int {
	n := len(*s)
	if number(c, &n, limit); c.reading {
		*s = make([]E, n)
	}
	return n
}
