// Package chat is what packages aisdk and agui share. Both serve a client that keeps a list of
// messages, can only add to what it has, and fails on a frame that is out of order.
//
// Its words:
//
//   - A reply is all that the agent says and does from a user's message or a turn's start until the next.
//   - A run is what the client takes for one answer: it ends with the turn, or when a call waits for the client.
//   - A beat is the smallest step of a run. A [Dialect] spells it as one frame, or as none.
//   - A place is what the client has had of a run. It is each frame's id, so any replica can go on from it.
//   - A round is a user's message and its reply, as the log has them.
package chat

import (
	"encoding/json"

	"github.com/agentstream/agentstream/internal/exchange"
)

// A Kind says what a [Beat] tells.
type Kind uint8

// The kinds of [Beat], with the fields that each has.
const (
	Begin         Kind = iota // ID is the reply's, or empty if the client has the reply's start
	Step                      // the calls that wait for the client are set apart from what is before and after them
	TextStart                 // ID
	TextDelta                 // ID, Text
	TextEnd                   // ID, Stale
	CallStart                 // Call
	CallInput                 // Call
	CallEnd                   // Call
	Ask                       // Call needs, or needed, an approval
	Result                    // Call has its Outcome
	Activity                  // ID, and in Text the JSON of a exchange.Progress
	SubagentStart             // ID; Call has its Name and Thread
	SubagentEnd               // ID, and Text is its result
	Notice                    // ID is its kind, and Text its message, if any
	Pause                     // a segment ends
	Snapshot                  // Rounds replace all that the client has
	Finish                    // ID is the stop reason, or Waiting has calls
	Fail                      // ID is an error's code, and Text its message
)

// A Beat is one step of a run. It is valid until the next.
type Beat struct {
	Kind    Kind
	Stale   bool // the text is not in the log: the agent gave it up, or changed it
	ID      string
	Text    exchange.Text
	Call    Call
	Waiting []Call
	Rounds  []Round
}

// A Wait is what a call needs from the client.
type Wait uint8

// The kinds of [Wait].
const (
	Nothing Wait = iota
	Approval
	Output
)

// An Outcome is how a call has ended. What it returned is not the client's to see.
type Outcome uint8

// The kinds of [Outcome]. Zero means none yet.
const (
	Succeeded Outcome = iota + 1
	Unseen            // it is a subagent's, whose result has stayed in that thread's log
	Failed
	Denied
	Cancelled
)

// Output returns the JSON that stands for what a call has returned, or "" if it has a [Outcome.Problem].
func (o Outcome) Output() string {
	return [Cancelled + 1]string{Succeeded: `{"ok":true}`, Unseen: `{"ok":null}`}[o]
}

// Problem words an outcome other than success.
func (o Outcome) Problem() string {
	return [...]string{Failed: "The tool failed.", Denied: "The call was denied.", Cancelled: "The call was cancelled."}[o]
}

// A Call is a use of a tool, as the client is told of it.
type Call struct {
	ID, Name, Server string
	Thread           string          // the subagent's, if any
	Input            json.RawMessage // on one line, or nil if that is kept back
	Waits            Wait            // in a Result, what it waited for
	Outcome          Outcome
	// Bookmark is set if the call waits. It comes back with the answer, and the next run starts there.
	Bookmark string
}

// Arguments returns the input, which is an empty object if it is kept back.
func (c *Call) Arguments() []byte {
	if len(c.Input) == 0 {
		return []byte("{}")
	}
	return c.Input
}

// A Mark is what a client keeps with a call, under the key "agentstream" of its metadata.
type Mark struct {
	Server   string `json:"server"`
	Thread   string `json:"thread"`
	Bookmark string `json:"bookmark"`
	Approval bool   `json:"approval"`
}

// Metadata is that of a call in a request.
type Metadata struct {
	Mark Mark `json:"agentstream"`
}

// Interrupted is the stop reason of a turn that a user has stopped. The API's own is end_turn.
const Interrupted = "interrupted"

// failures has a message for each stop reason that must not look like an answer's end.
var failures = map[string]string{
	"retries_exhausted": "The agent gave up after repeated errors.",
	"budget_reached":    "The session has reached its budget.",
	"terminated":        "The session has ended.",
}
