package streamtest

import (
	"strconv"
	"time"

	"github.com/agentstream/agentstream/internal/scan"
)

// usage is a session's running total: the sum of its model requests.
type usage struct{ input, output, cacheRead int64 }

func (u *usage) add(e *entry) {
	if e.Type == "span.model_request_end" {
		used := scan.Value(e.Raw).Get("model_usage")
		u.input += used.Get("input_tokens").Int()
		u.output += used.Get("output_tokens").Int()
		u.cacheRead += used.Get("cache_read_input_tokens").Int()
	}
}

// total returns the session's usage so far. The price is made up: a cent for 100 tokens in, or 20 out.
func (s *Session) total() object {
	active := s.activeTime()
	u := s.used
	return object{
		"input_tokens": u.input, "output_tokens": u.output, "cache_read_input_tokens": u.cacheRead, "active_seconds": active.Seconds(),
		"list_cost": object{"currency": "USD", "amount": strconv.FormatInt((u.input+5*u.output)/100, 10)},
	}
}

// activeTime returns for how long the session has been running.
func (s *Session) activeTime() time.Duration {
	if last := s.statuses[len(s.statuses)-1]; last.status == "running" {
		return s.active + time.Since(last.at)
	}
	return s.active
}
