package chat

import (
	"bytes"
	"hash/crc32"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/stream"
)

// This file reconciles previews with final messages, for clients whose text can only grow.

const (
	// maxTexts may be open at once. Each retry of a model request can leave one.
	maxTexts = 8
	// maxPiece keeps a frame well under AG-UI's 10 MiB.
	maxPiece = 1 << 20
)

// A text is an agent's message that the client has begun to get.
type text struct {
	id    string
	flags textFlag
	size  int    // of what the client has, in bytes
	sum   uint32 // of the same

	previewing bool // this response has seen its preview start, which a shared stream repeats
	previewed  int  // and this many bytes of it
}

type textFlag uint8

const (
	opened textFlag = 1 << iota
	second          // it replaces a preview that was not its start
	whole           // only its end is owed

	textFlags = whole<<1 - 1
)

// part returns the id that the client knows t by.
func (t *text) part() string {
	if t.flags&second != 0 {
		return t.id + "-2"
	}
	return t.id
}

func (r *run) findText(id string) *text {
	for i := range r.texts {
		if r.texts[i].id == id {
			return &r.texts[i]
		}
	}
	return nil
}

func (r *run) textOf(id string) *text {
	if t := r.findText(id); t != nil {
		return t
	}
	if len(r.texts) == maxTexts {
		r.endText(0)
	}
	r.texts = append(r.texts, text{id: id})
	return &r.texts[len(r.texts)-1]
}

// preview tells the part of a preview that the client lacks.
func (r *run) preview(u *exchange.Update) {
	if u.Kind == exchange.Writing {
		if r.isNew(keyOf(&exchange.Update{Kind: exchange.Message, ID: u.ID})) {
			t := r.textOf(u.ID)
			t.previewing, t.previewed = t.flags&second == 0, 0
		}
		return
	}
	t := r.findText(u.ID)
	if t == nil || !t.previewing {
		return
	}
	piece := u.Text.Bytes()
	had := min(max(t.size-t.previewed, 0), len(piece))
	if t.previewed += len(piece); had == 0 && len(u.Text) <= maxPiece {
		r.extend(t, piece, u.Text)
	} else {
		r.extendInPieces(t, exchange.Quote(string(piece[had:])))
	}
}

// complete tells the rest of a message, and then moves the cursor. If what the client has
// is not the message's start, that is ended as stale, and the message comes as another text.
func (r *run) complete(u *exchange.Update, cursor stream.Cursor) {
	key := keyOf(u)
	if !r.isNew(key) {
		r.remember(key)
		r.cursor = cursor
		return
	}
	t, rest := r.textOf(u.ID), u.Text
	if t.size > 0 {
		all := rest.Bytes()
		if t.size > len(all) || crc32.ChecksumIEEE(all[:t.size]) != t.sum {
			part := t.part()
			*t, r.flags = text{id: t.id, flags: second}, r.flags|stale
			r.tell(Beat{Kind: TextEnd, ID: part, Stale: true})
		}
		rest = exchange.Quote(string(all[t.size:]))
	}
	if len(rest) > maxPiece {
		r.extendInPieces(t, rest)
		rest = nil
	}
	some := len(rest) > len(`""`)
	if some {
		r.open(t)
	}
	t.flags, r.cursor = t.flags|whole, cursor
	if r.remember(key); some {
		r.tell(Beat{Kind: TextDelta, ID: t.part(), Text: rest})
	}
}

func (r *run) open(t *text) {
	if t.flags&opened == 0 {
		t.flags |= opened
		r.speak()
		r.tell(Beat{Kind: TextStart, ID: t.part()})
	}
}

// extend adds a piece, given both as it is and in JSON.
func (r *run) extend(t *text, piece []byte, quoted exchange.Text) {
	if len(piece) > 0 {
		r.open(t)
		t.size, t.sum = t.size+len(piece), crc32.Update(t.sum, crc32.IEEETable, piece)
		r.tell(Beat{Kind: TextDelta, ID: t.part(), Text: quoted})
	}
}

// extendInPieces cuts the JSON itself, which saves spelling a large text again.
func (r *run) extendInPieces(t *text, quoted exchange.Text) {
	var piece, decoded []byte
	for rest := quoted[1 : len(quoted)-1]; len(rest) > 0; {
		n := pieceEnd(rest)
		piece, rest = append(append(append(piece[:0], '"'), rest[:n]...), '"'), rest[n:]
		decoded, _ = jx.DecodeBytes(piece).StrAppend(decoded[:0]) // a loop has validated the event
		r.extend(t, decoded, piece)
	}
}

// pieceEnd returns where to cut the inside of a JSON string: near maxPiece, and between two characters.
func pieceEnd(s []byte) int {
	const escape = len(`\u0000`)
	if len(s) <= maxPiece {
		return len(s)
	}
	// before returns the start of an escape or a rune, at n or a little earlier.
	before := func(n int) int {
		if i := bytes.LastIndexByte(s[n-escape:n+1], '\\'); i >= 0 {
			n += i - escape
			return n - (n-len(bytes.TrimRight(s[:n], `\`)))%2
		}
		for back := 1; back < utf8.UTFMax && !utf8.RuneStart(s[n]); back++ {
			n--
		}
		return n
	}
	n := before(maxPiece)
	if lowSurrogate.Match(s[n:min(n+escape, len(s))]) {
		return before(n - 1)
	}
	return n
}

var lowSurrogate = regexp.MustCompile(`(?i)^\\ud[c-f]`)

// endTexts ends those that are whole, or all. Until a run ends, a preview's message may yet come.
func (r *run) endTexts(all bool) {
	for i := 0; i < len(r.texts); i++ {
		if all || r.texts[i].flags&whole != 0 {
			r.endText(i)
			i--
		}
	}
}

// endText leaves what a user has stopped as it is.
func (r *run) endText(i int) {
	t := r.texts[i]
	if r.texts = slices.Delete(r.texts, i, i+1); t.flags&opened == 0 {
		return
	}
	unfinished := t.flags&whole == 0 && !r.is(interrupted)
	if unfinished {
		r.flags |= stale
	}
	r.tell(Beat{Kind: TextEnd, ID: t.part(), Stale: unfinished})
}
