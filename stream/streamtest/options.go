package streamtest

import (
	"net/http"
	"time"
)

// Options set how a [Server] behaves. The zero value is the hosted API on a good
// day; each switch is something that it, or a compatible server, does or may do.
type Options struct {
	// Agent plays each turn. The default answers "You said: " and the message.
	Agent func(*Turn)
	// Fault is asked about each request for which [Server.Inject] has none left.
	// It may be called from several goroutines at once.
	Fault func(Op) Fault
	// ReadLimit is how many gets, lists and stream opens are allowed a minute. The
	// rest get a 429. Zero means no limit.
	ReadLimit int
	// AsyncTools gives every session what "async_tools" gives one at its creation: a message
	// is accepted while calls wait, and Agent answers it meanwhile. See also [Turn.Start].
	AsyncTools bool

	ListLag    time.Duration // the list shows the log as it was this long ago
	StatusLag  time.Duration // so does GET session
	InputDelay time.Duration // an idle session takes this long to start a turn
	ClockSkew  time.Duration // added to every stamp, and to the Date header
	VaryLag    bool          // the list's lag moves between zero and ListLag

	// Misstamp is asked about each event as it is committed, and returns what to add to
	// its stamp: a negative time stamps it early. It must not call the server.
	Misstamp func(Event) time.Duration
	// StampAfterTurn gives each message a turn of its own, and stamps it just after
	// that turn's idle, or never if the turn is interrupted. Servers that do so also
	// have InsertionOrder and [EchoUnstamped].
	StampAfterTurn bool
	// TokenLife is how long a page token of a thread's list is taken. Zero means for ever.
	TokenLife time.Duration

	PageLimit        int  // caps the limit of a list
	EmptyPages       bool // an empty page, with a next_page, comes before each page
	RepeatPageToken  bool // next_page is the same for ever
	IgnoreTimeFilter bool // the created_at filters have no effect
	FilterHidesQueue bool // the created_at filters leave out queued inputs
	InsertionOrder   bool // the list is sorted and filtered by time of insertion
	ShuffleTies      bool // events with equal stamps are listed in any order
	FlushQueue       bool // an exhausted turn discards the messages that are queued
	KeepFlushed      bool // with FlushQueue, they stay listed as queued

	Echo                Echo          // how an input reaches the stream
	Terminated          Terminated    // what opening a terminated session's stream does
	Ping                time.Duration // the interval of ping frames; zero means none
	NamedFrames         bool          // frames are named by type, not "message"
	AnonymousInterrupts bool          // interrupts have an empty id
	QuietDelete         bool          // [Session.Delete] streams no session.deleted
}

// An Echo is a way in which an input reaches the stream.
type Echo int

// The kinds of [Echo].
const (
	EchoStamped   Echo = iota // once, when it is processed
	EchoTwice                 // unstamped when it is queued, then stamped
	EchoUnstamped             // only unstamped; the list alone has its stamp
	EchoNone                  // not at all
)

// A Terminated is a way to answer a request for a terminated session's stream.
type Terminated int

// The kinds of [Terminated].
const (
	TerminatedSilent   Terminated = iota // it opens and carries nothing
	TerminatedAnnounce                   // it carries a session.status_terminated
	TerminatedEOF                        // it ends at once
	TerminatedRefuse                     // 400
	TerminatedConflict                   // 409
)

// A Drop is a way for a stream to fail.
type Drop int

// The kinds of [Drop].
const (
	DropEOF     Drop = iota // it ends cleanly
	DropReset               // the connection breaks in the middle of a frame
	DropError               // it ends after an error frame
	DropSilence             // it stays open, and carries only pings
)

// An Op is one of the API's calls, for a session or for a thread. Listing threads is OpList.
type Op string

// The calls that a [Server] answers.
const (
	OpCreate Op = "create"
	OpGet    Op = "get"
	OpSend   Op = "send"
	OpList   Op = "list"
	OpStream Op = "stream"
)

// A Fault is what happens to one request. The zero value lets it through.
type Fault struct {
	Delay  time.Duration // before anything else
	Status int           // answer with this status and the API's error envelope
	Header http.Header   // added to that answer: Retry-After, for example
	Hang   bool          // never answer
	Reset  bool          // break the connection
	// Landed lets a send or a create take effect first, so that only its reply is lost.
	Landed bool
}

// Stats counts a [Server]'s traffic.
type Stats struct {
	Creates, Gets, Sends, Lists, Streams int // requests, failed ones included
	Limited                              int // of those, how many ReadLimit refused
	OpenStreams                          int
	ListBytes                            int
}

// Reads returns the requests that count against the API's read limit.
func (s Stats) Reads() int { return s.Gets + s.Lists + s.Streams }
