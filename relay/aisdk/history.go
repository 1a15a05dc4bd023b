package aisdk

import (
	"cmp"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/relay/internal/chat"
)

// History writes the messages that the chunks of these rounds would have built.
func (d *dialect) History(w *jx.Writer, rounds []chat.Round) {
	w.ArrStart()
	for i := range rounds {
		round := &rounds[i]
		if round.Prompted {
			writePrompt(w, round)
		}
		if len(round.Parts) > 0 {
			d.writeReply(w, round)
		}
	}
	w.ArrEnd()
}

func writePrompt(w *jx.Writer, round *chat.Round) {
	chat.Separate(w)
	chat.Member(w, `{"role":"user","id":`, round.ID)
	w.RawStr(`,"parts":[`)
	for _, a := range round.Attachments {
		mediaType := cmp.Or(a.MediaType, "application/octet-stream")
		chat.Separate(w)
		chat.Member(w, `{"type":"file","mediaType":`, mediaType)
		if chat.Member(w, `,"url":`, "data:"+mediaType+";base64,"+a.Data); a.Name != "" {
			chat.Member(w, `,"filename":`, a.Name)
		}
		w.ObjEnd()
	}
	if len(round.Text) > len(`""`) || len(round.Attachments) == 0 {
		chat.Separate(w)
		w.RawStr(`{"type":"text","text":`)
		w.Buf = round.Text.AppendTo(w.Buf)
		w.ObjEnd()
	}
	w.RawStr(`]}`)
}

func (d *dialect) writeReply(w *jx.Writer, round *chat.Round) {
	chat.Separate(w)
	chat.Member(w, `{"role":"assistant","id":`, chat.ReplyID(round.ID))
	w.RawStr(`,"parts":[{"type":"step-start"}`)
	for _, part := range round.Parts {
		switch {
		case part.Text != nil:
			w.RawStr(`,{"type":"text","state":"done","text":`)
			w.Raw(part.Text)
		case part.Activity != nil:
			w.Comma()
			writeActivity(w, part.ID, part.Activity)
		default:
			d.writeCall(w, &part.Call)
		}
		w.ObjEnd()
	}
	w.RawStr(`]}`)
}

func (d *dialect) writeCall(w *jx.Writer, c *chat.Call) {
	chat.Member(w, `,{"type":"dynamic-tool","providerExecuted":true,"toolCallId":`, c.ID)
	chat.Member(w, `,"toolName":`, c.Name)
	w.RawStr(`,"input":`)
	w.Raw(c.Arguments())
	c.WriteMark(w, "callProviderMetadata")
	switch {
	case c.Outcome == 0:
		w.RawStr(`,"state":"input-available"`)
	case c.Outcome.Output() != "":
		w.RawStr(`,"state":"output-available","output":` + c.Outcome.Output())
	case c.Outcome == chat.Denied && !d.version5:
		chat.Member(w, `,"state":"output-denied","approval":{"approved":false,"id":`, c.ID)
		w.ObjEnd()
	default:
		chat.Member(w, `,"state":"output-error","errorText":`, c.Outcome.Problem())
	}
}
