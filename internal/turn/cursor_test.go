package turn

import (
	"errors"
	"strings"
	"testing"
)

// FuzzCursor checks that a cursor is refused with ErrCursor, or is spelled again as the same position.
func FuzzCursor(f *testing.F) {
	good := (&Position{seed: seedOf("sesn_1"), phase: phaseEndTurn, start: 7}).Cursor()
	payload, _ := decode(good)
	f.Add(good, payload[:cursorPayload])
	f.Fuzz(func(t *testing.T, text string, payload []byte) {
		// The second has a right checksum, so that it gets to the fields.
		for _, cursor := range []string{text, seal(seedOf("sesn_1"), append(payload, make([]byte, cursorPayload)...)[:cursorPayload])} {
			StopReason(cursor)
			p, err := Open(cursor, "sesn_1")
			if err != nil && !errors.Is(err, ErrCursor) {
				t.Fatal(err)
			}
			if again, _ := Open(p.Cursor(), "sesn_1"); err == nil && strings.TrimSpace(cursor) != "" && again != p {
				t.Fatalf("%q reads as %+v, and then as %+v", cursor, p, again)
			}
		}
	})
}
