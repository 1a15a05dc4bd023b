package aisdk

import (
	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/relay/internal/chat"
)

// Spell writes only the chunks and the fields that all three versions take, but for approvals.
func (d *dialect) Spell(w *jx.Writer, b *chat.Beat) {
	switch b.Kind {
	case chat.Begin:
		if w.RawStr(`{"type":"start"`); b.ID != "" {
			chat.Member(w, `,"messageId":`, b.ID)
		}
	case chat.Step:
		w.RawStr(`{"type":"start-step"`)
	case chat.TextStart:
		chat.Member(w, `{"type":"text-start","id":`, b.ID)
	case chat.TextDelta:
		chat.Member(w, `{"type":"text-delta","id":`, b.ID)
		w.RawStr(`,"delta":`)
		w.Raw(b.Text)
	case chat.TextEnd:
		if chat.Member(w, `{"type":"text-end","id":`, b.ID); b.Stale {
			w.RawStr(`,"providerMetadata":{"agentstream":{"discarded":true}}`)
		}
	case chat.CallInput:
		d.spellCall(w, &b.Call)
	case chat.Ask:
		if d.version5 {
			return
		}
		chat.Member(w, `{"type":"tool-approval-request","approvalId":`, b.Call.ID)
		chat.Member(w, `,"toolCallId":`, b.Call.ID)
	case chat.Result:
		d.spellResult(w, &b.Call)
	case chat.Activity:
		writeActivity(w, b.ID, b.Text)
	case chat.Notice:
		w.RawStr(`{"type":"data-agentstream","transient":true,"data":`)
		b.WriteNotice(w)
	case chat.Finish:
		// A step shows only with the next change. If it did not, the client would post its answers again.
		if chat.Member(w, `{"type":"finish","finishReason":`, finishReason(b)); !d.shown {
			w.RawStr(`,"messageMetadata":{}`)
		}
	case chat.Fail:
		w.RawStr(`{"type":"error","errorText":`)
		w.Raw(b.Text)
	default:
		return
	}
	if w.ObjEnd(); b.Kind != chat.Notice {
		d.shown = b.Kind > chat.Step
	}
}

// writeActivity writes what is both a chunk and a part, but for its closing brace.
func writeActivity(w *jx.Writer, id string, data []byte) {
	chat.Member(w, `{"type":"data-progress","id":`, id)
	w.RawStr(`,"data":`)
	w.Raw(data)
}

// spellCall marks all but the client's own tools as dynamic, and those that it need not answer as the provider's.
func (d *dialect) spellCall(w *jx.Writer, c *chat.Call) {
	chat.Member(w, `{"type":"tool-input-available","toolCallId":`, c.ID)
	chat.Member(w, `,"toolName":`, c.Name)
	w.RawStr(`,"input":`)
	w.Raw(c.Arguments())
	if c.Waits != chat.Output {
		w.RawStr(`,"dynamic":true`)
	}
	if c.Waits == chat.Nothing || c.Waits == chat.Approval && !d.version5 {
		w.RawStr(`,"providerExecuted":true`)
	}
	c.WriteMark(w, "providerMetadata")
}

func (d *dialect) spellResult(w *jx.Writer, c *chat.Call) {
	switch {
	case c.Outcome == chat.Denied && !d.version5:
		chat.Member(w, `{"type":"tool-output-denied","toolCallId":`, c.ID)
		return
	case c.Outcome.Output() != "":
		chat.Member(w, `{"type":"tool-output-available","output":`+c.Outcome.Output()+`,"toolCallId":`, c.ID)
	default:
		chat.Member(w, `{"type":"tool-output-error","toolCallId":`, c.ID)
		chat.Member(w, `,"errorText":`, c.Outcome.Problem())
	}
	if w.RawStr(`,"providerExecuted":true`); c.Waits != chat.Output {
		w.RawStr(`,"dynamic":true`)
	}
}

func finishReason(b *chat.Beat) string {
	switch {
	case len(b.Waiting) > 0:
		return "tool-calls"
	case b.ID == "end_turn":
		return "stop"
	case b.ID == "refusal":
		return "content-filter"
	}
	return "other"
}
