package agui

import (
	"cmp"
	"encoding/json/jsontext"
	"slices"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/relay/internal/chat"
)

// maxSnapshot keeps a snapshot's frame under the client's 10 MiB.
const maxSnapshot = 10<<20 - 64<<10

// writeSnapshot gives back the client's own messages too. If all is too much, images go
// without their data, from the oldest on, and then the oldest rounds go.
func (t *thread) writeSnapshot(w *jx.Writer, rounds []chat.Round) {
	// The metadata has the client replace our activities, even with none, and keep the app's own.
	w.RawStr(`{"type":"MESSAGES_SNAPSHOT","metadata":{"@ag-ui/client":{"authoritativeActivityTypes":["progress"]}},"messages":[`)
	for _, own := range t.instructions {
		writeOwn(w, own)
	}
	spelt, size := make([][]byte, len(rounds)), len(w.Buf)
	for _, images := range []bool{true, false} {
		for i := 0; i < len(rounds) && (images || size > maxSnapshot); i++ {
			size -= len(spelt[i])
			spelt[i] = t.spellRound(&rounds[i], images)
			size += len(spelt[i])
		}
	}
	for _, round := range spelt {
		if size > maxSnapshot {
			size -= len(round)
		} else if len(round) > 1 {
			chat.Separate(w)
			w.Raw(round[1:])
		}
	}
	w.ArrEnd()
}

// writeOwn puts a message of the client's on one line.
func writeOwn(w *jx.Writer, message []byte) {
	line := jsontext.Value(slices.Clone(message))
	_ = line.Compact() // it has been parsed
	chat.Separate(w)
	w.Raw(line)
}

// spellRound returns a round's messages, as an array with no end.
func (t *thread) spellRound(round *chat.Round, images bool) []byte {
	w := &jx.Writer{Buf: []byte("[")}
	if round.Prompted {
		writePrompt(w, round, images)
	}
	for _, part := range round.Parts {
		if chat.Separate(w); part.Activity != nil {
			chat.Member(w, `{"role":"activity","id":`, part.ID)
			writeActivity(w, part.Activity)
			w.ObjEnd()
			continue
		}
		if chat.Member(w, `{"role":"assistant","id":`, part.ID); part.Text != nil {
			w.RawStr(`,"content":`)
			w.Raw(part.Text)
			w.ObjEnd()
			continue
		}
		chat.Member(w, `,"toolCalls":[{"type":"function","id":`, part.ID)
		part.WriteMark(w, "metadata")
		chat.Member(w, `,"function":{"name":`, part.Name)
		chat.Member(w, `,"arguments":`, string(part.Arguments()))
		w.RawStr(`}}]}`)
		if own := t.results[part.ID]; own != nil {
			writeOwn(w, own)
		} else if part.Outcome != 0 {
			chat.Member(w, `,{"id":`, part.ID+resultSuffix)
			writeResult(w, &part.Call)
			w.ObjEnd()
		}
	}
	return w.Buf
}

func writePrompt(w *jx.Writer, round *chat.Round, images bool) {
	chat.Member(w, `{"role":"user","id":`, loggedPrefix+round.ID)
	if w.RawStr(`,"content":`); len(round.Attachments) == 0 {
		w.Buf = append(round.Text.AppendTo(w.Buf), '}')
		return
	}
	if w.ArrStart(); len(round.Text) > len(`""`) {
		w.RawStr(`{"type":"text","text":`)
		w.Buf = append(round.Text.AppendTo(w.Buf), '}')
	}
	for _, a := range round.Attachments {
		if !images {
			a.Data = ""
		}
		chat.Separate(w)
		if chat.Member(w, `{"type":`, a.Kind); a.Name != "" {
			chat.Member(w, `,"metadata":{"filename":`, a.Name)
			w.ObjEnd()
		}
		chat.Member(w, `,"source":{"type":"data","mimeType":`, cmp.Or(a.MediaType, "application/octet-stream"))
		chat.Member(w, `,"value":`, a.Data)
		w.RawStr(`}}`)
	}
	w.RawStr(`]}`)
}
