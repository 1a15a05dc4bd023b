package chat

import (
	"strings"
	"testing"

	"github.com/agentstream/agentstream/internal/exchange"
)

func TestPieceEndsBetweenCharacters(t *testing.T) {
	for _, unit := range []string{`a`, `😀`, `\\`, `\\\"`, `\u0001`, `\ud83d\ude00`, `\\ude00`, `é\n`, `\uD83D\uDE00😀😀`} {
		for shift := range len(unit) {
			s := strings.Repeat("a", maxPiece-60+shift) + strings.Repeat(unit, 70)
			n := pieceEnd([]byte(s))
			decode := func(s string) string { return exchange.Text(`"` + s + `"`).String() }
			if n < maxPiece-13 || decode(s[:n])+decode(s[n:]) != decode(s) {
				t.Errorf("%s is cut at %s|%s", unit, s[n-12:n], s[n:n+8])
			}
		}
	}
}
