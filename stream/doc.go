// Package stream follows Anthropic Managed Agents sessions without losing events.
//
// The API's event stream can drop in mid-turn and has no replay. [Session.Events]
// and [Session.Turn] hide every drop: they reconnect, fetch what was missed from
// the session's event list, and remove the repeats. [Session.Ask] returns
// just a turn's answer, [Tools] answers its calls, and [Once] makes it safe to repeat.
//
// Every loop keeps these promises:
//
//   - Each event comes once, in order. However far the list lags, nothing is lost;
//     past 10 seconds of lag, order may be.
//   - A loop that ends without an error saw the real end, and everything before it.
//     An error is the last value, comes with no event, and leaves the last cursor valid.
//   - A [Cursor] resumes in any process. Where the log cannot be matched to it,
//     the events just before it are repeated rather than skipped.
//   - An input is never sent twice, and a tool call is never run twice: by one [Client],
//     or by all that share a [Store]. An error says whether the input was sent.
//   - Memory and the cost of a reconnect do not grow with the session, a greedy
//     reader delays no other session, and nothing of a loop runs on after it ends,
//     except as [Config.Share] and [Config.Store] say.
//
// docs/upstream.md has what these assume of the API.
package stream
