package main

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A workload is one synthetic turn.
type workload struct {
	id, name string
	events   int           // between the input and the idle
	sessions int           // how many times it is read in one round
	spacing  time.Duration // of the stamps
	size     func(*rand.Rand) int
	words    string // of its texts, between bars
}

// typicalSize follows the sizes observed upstream: median 256 B, mean 590 B, p90 970 B.
func typicalSize(r *rand.Rand) int {
	switch p := r.Float64(); {
	case p < 0.5:
		return 150 + r.IntN(106)
	case p < 0.9:
		return int(256 * math.Pow(970.0/256, r.Float64()))
	default:
		return 970 + int(r.ExpFloat64()*1800)
	}
}

func fixedSize(n int) func(*rand.Rand) int { return func(*rand.Rand) int { return n } }

// english has the escapes and the non-ASCII characters of real text. code is mostly those.
const (
	english = "the |stream |and |list |of |events |with |a |cursor |resumes |after |each |drop, |naïve |overlap |window |is |kept |\"quoted\" |here.\n"
	code    = "{\"path\": \"C:\\\\src\"}|\n\t\t|<td>|</td>|if a && b {|}\n|\"\",|会話の記録|событие |😀|\x1b[0m"
)

var workloads = []workload{
	{"typical", "Typical", 30_000, 1, 10 * time.Millisecond, typicalSize, english},
	{"dense", "One window", 30_000, 1, time.Microsecond, typicalSize, english},
	{"deltas", "Deltas", 60_000, 1, 0, nil, english},
	{"code", "20 kB code", 600, 1, time.Second, fixedSize(13_000), code},
	{"1mib", "1 MiB", 30, 1, time.Second, fixedSize(1 << 20), english},
	{"10mib", "10 MiB", 4, 1, time.Second, fixedSize(10 << 20), english},
	{"short", "50 events", 47, 200, time.Second, typicalSize, english},
}

func selected() []workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !regexp.MustCompile(*work).MatchString(w.id) })
}

// length counts a turn's events, with those around its work.
func (w workload) length() int {
	if w.size == nil {
		return w.events + 5
	}
	return w.events + 3
}

type object = map[string]any

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func eventID(i int) string { return fmt.Sprintf("sevt_01%022x", uint64(i)*0x9e3779b97f4a7c15) }

func stored(i int, spacing time.Duration, fields object) []byte {
	fields["id"], fields["processed_at"] = eventID(i), epoch.Add(time.Duration(i)*spacing)
	return must(json.Marshal(fields))
}

func blocks(text string) []object { return []object{{"type": "text", "text": text}} }

func runningEvent() []byte { return stored(0, 0, object{"type": "session.status_running"}) }

func idleEvent(i int, spacing time.Duration) []byte {
	return stored(i, spacing, object{"type": "session.status_idle", "stop_reason": object{"type": "end_turn"}})
}

// log returns the turn's events as JSON.
func (w workload) log() [][]byte {
	r := rand.New(rand.NewPCG(1, 2))
	spacing := max(w.spacing, time.Microsecond)
	log := [][]byte{runningEvent(), stored(1, spacing, object{"type": "user.message", "content": blocks("hi")})}
	if w.size == nil {
		log = append(log, must(json.Marshal(object{"type": "event_start", "event": object{"type": "agent.message", "id": eventID(-1)}})))
	}
	var calls []string // with no result
	var text strings.Builder
	for i := range w.events {
		if w.size == nil {
			piece := prose(r, 6)
			text.WriteString(piece)
			delta := object{"type": "content_delta", "index": 0, "content": blocks(piece)[0]}
			log = append(log, must(json.Marshal(object{"type": "event_delta", "event_id": eventID(-1), "delta": delta})))
		} else {
			fields := workEventOf(w.words, r, w.size(r))
			if fields["type"] == "agent.mcp_tool_use" {
				calls = append(calls, eventID(i+2))
			} else if fields["type"] == "agent.mcp_tool_result" && len(calls) > 0 {
				fields["mcp_tool_use_id"], calls = calls[0], calls[1:]
			}
			log = append(log, stored(i+2, spacing, fields))
		}
	}
	if w.size == nil {
		log = append(log, must(json.Marshal(object{
			"type": "agent.message", "id": eventID(-1), "processed_at": epoch.Add(2 * spacing), "content": blocks(text.String()),
		})))
	}
	return append(log, idleEvent(len(log), spacing))
}

// workEvent returns the fields of an event that takes about size bytes once it has an id and a stamp.
func workEvent(r *rand.Rand, size int) object { return workEventOf(english, r, size) }

func workEventOf(words string, r *rand.Rand, size int) object {
	switch choice := r.IntN(3); {
	case size < 170:
		return object{"type": "agent.thinking"}
	case size > 240 && size < 400 && choice == 0:
		return object{"type": "agent.mcp_tool_use", "name": "search", "mcp_server_name": "web", "evaluated_permission": "allow", "input": object{"query": textOf(words, r, size-200)}}
	case size > 240 && choice == 1:
		return object{"type": "agent.mcp_tool_result", "mcp_tool_use_id": eventID(1), "is_error": false, "content": blocks(textOf(words, r, size-225))}
	}
	return object{"type": "agent.message", "content": blocks(textOf(words, r, size-150))}
}

func prose(r *rand.Rand, size int) string { return textOf(english, r, size) }

func textOf(barred string, r *rand.Rand, size int) string {
	words := strings.Split(barred, "|")
	var text strings.Builder
	for text.Len() < size*97/100 {
		text.WriteString(words[r.IntN(len(words))])
	}
	return text.String()
}
