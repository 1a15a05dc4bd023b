package agui

import (
	"cmp"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/relay/internal/chat"
)

// Spell makes a message of each text and each call, with the log's id.
func (d *dialect) Spell(w *jx.Writer, b *chat.Beat) {
	switch c := &b.Call; b.Kind {
	case chat.Begin:
		d.writeRun(w, "RUN_STARTED")
	case chat.TextStart:
		chat.Member(w, `{"type":"TEXT_MESSAGE_START","role":"assistant","messageId":`, b.ID)
	case chat.TextDelta:
		chat.Member(w, `{"type":"TEXT_MESSAGE_CONTENT","messageId":`, b.ID)
		w.RawStr(`,"delta":`)
		w.Raw(b.Text)
	case chat.TextEnd:
		chat.Member(w, `{"type":"TEXT_MESSAGE_END","messageId":`, b.ID)
	case chat.CallStart:
		chat.Member(w, `{"type":"TOOL_CALL_START","toolCallId":`, c.ID)
		chat.Member(w, `,"toolCallName":`, c.Name)
		c.WriteMark(w, "metadata")
	case chat.CallInput:
		chat.Member(w, `{"type":"TOOL_CALL_ARGS","toolCallId":`, c.ID)
		chat.Member(w, `,"delta":`, string(c.Arguments()))
	case chat.CallEnd:
		chat.Member(w, `{"type":"TOOL_CALL_END","toolCallId":`, c.ID)
	case chat.Result:
		chat.Member(w, `{"type":"TOOL_CALL_RESULT","messageId":`, c.ID+resultSuffix)
		writeResult(w, c)
	case chat.Activity:
		chat.Member(w, `{"type":"ACTIVITY_SNAPSHOT","messageId":`, b.ID)
		writeActivity(w, b.Text)
	case chat.SubagentStart:
		chat.Member(w, `{"type":"SUBAGENT_STARTED","subagentRunId":`, b.ID)
		chat.Member(w, `,"name":`, cmp.Or(c.Name, "subagent"))
		c.WriteMark(w, "metadata")
	case chat.SubagentEnd:
		writeSubagentEnd(w, b.ID, b.Text.String())
	case chat.Notice:
		w.RawStr(`{"type":"CUSTOM","name":"agentstream","value":`)
		b.WriteNotice(w)
	case chat.Pause: // TanStack AI gives up after five responses with no frame
		w.RawStr(`{"type":"CUSTOM","name":"agentstream","value":{"kind":"segment_end"}`)
	case chat.Snapshot:
		d.writeSnapshot(w, b.Rounds)
	case chat.Finish:
		d.writeRun(w, "RUN_FINISHED")
		writeOutcome(w, b)
	case chat.Fail:
		chat.Member(w, `{"type":"RUN_ERROR","code":`, b.ID)
		w.RawStr(`,"message":`)
		w.Raw(b.Text)
	default:
		return
	}
	w.ObjEnd()
}

// writeActivity writes the members that an activity has both as an event and as a message.
func writeActivity(w *jx.Writer, content []byte) {
	w.RawStr(`,"activityType":"progress","content":`)
	w.Raw(content)
}

func writeSubagentEnd(w *jx.Writer, id, result string) {
	switch chat.Member(w, `{"subagentRunId":`, id); result {
	case "end_turn":
		w.RawStr(`,"type":"SUBAGENT_FINISHED","outcome":{"type":"success"}`)
	case chat.Suspended:
		w.RawStr(`,"type":"SUBAGENT_FINISHED","outcome":{"type":"suspended"}`)
	default:
		chat.Member(w, `,"type":"SUBAGENT_ERROR","message":"The subagent stopped before it was done.","code":`, result)
	}
}

var contents = func() (all [chat.Cancelled + 1]string) {
	for outcome := range all {
		var w jx.Writer
		chat.Member(&w, `{"ok":false,"error":`, chat.Outcome(outcome).Problem())
		all[outcome] = cmp.Or(chat.Outcome(outcome).Output(), string(w.Buf)+"}")
	}
	return all
}()

// writeResult writes the members that a result has both as an event and as a message.
func writeResult(w *jx.Writer, c *chat.Call) {
	chat.Member(w, `,"role":"tool","toolCallId":`, c.ID)
	chat.Member(w, `,"content":`, contents[c.Outcome])
}

// writeOutcome asks for approvals first. Front-end calls that are not answered with them are asked for by the next run.
func writeOutcome(w *jx.Writer, b *chat.Beat) {
	var approvals, outputs []*chat.Call
	for i := range b.Waiting {
		if c := &b.Waiting[i]; c.Waits == chat.Approval {
			approvals = append(approvals, c)
		} else {
			outputs = append(outputs, c)
		}
	}
	switch {
	case len(approvals) > 0:
		w.RawStr(`,"outcome":{"type":"interrupt","interrupts":[`)
		for _, c := range approvals {
			chat.Separate(w)
			chat.Member(w, `{"reason":"tool_call","id":`, c.ID)
			chat.Member(w, `,"toolCallId":`, c.ID)
			chat.Member(w, `,"metadata":{"kind":"approval","toolName":`, c.Name)
			w.RawStr(`,"input":`)
			w.Raw(c.Arguments())
			w.RawStr(`}}`)
		}
		w.RawStr(`]}`)
	case len(outputs) > 0:
		w.RawStr(`,"outcome":{"type":"success","pendingToolCallIds":[`)
		for _, c := range outputs {
			chat.Separate(w)
			w.Str(c.ID)
		}
		w.RawStr(`]}`)
	case b.ID == chat.Interrupted:
		w.RawStr(`,"outcome":{"type":"cancelled"}`)
	default:
		chat.Member(w, `,"outcome":{"type":"success"},"result":{"stopReason":`, b.ID)
		w.ObjEnd()
	}
}
