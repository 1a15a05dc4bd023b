// Command tail prints one turn of a session as NDJSON, and reports drops and
// recoveries on standard error.
//
//	tail                       a scripted turn on an embedded fake that keeps dropping
//	tail -live "a prompt"      a new session on the real API; this costs money
//	tail -live -session ID     follow an existing session; add a prompt to send one
//	tail -threads              also each subagent's own work, in lines with its "thread"
//
// With -live it reads ANTHROPIC_API_KEY, and for a new session ANTHROPIC_AGENT_ID,
// ANTHROPIC_ENVIRONMENT_ID and, optionally, ANTHROPIC_VAULT_IDS (comma-separated).
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/agentstream/agentstream/examples/internal/demo"
	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

type options struct {
	live, raw, threads      bool
	session, cursor, prompt string
}

func main() {
	var o options
	flag.BoolVar(&o.live, "live", false, "use the real API, which costs money")
	flag.BoolVar(&o.raw, "raw", false, "print each upstream event whole")
	flag.BoolVar(&o.threads, "threads", false, "also print each subagent's thread")
	flag.StringVar(&o.session, "session", "", "with -live: the `id` of an existing session")
	flag.StringVar(&o.cursor, "cursor", "", "with -session: resume after this `cursor`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: tail [flags] [prompt]")
		flag.PrintDefaults()
	}
	flag.Parse()
	o.prompt = strings.Join(flag.Args(), " ")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	logger := log.New(os.Stderr, "tail: ", 0)
	err := run(ctx, o, streamtest.NewServer, os.Stdout, logger)
	if stop(); err != nil {
		logger.Fatal(err)
	}
}

func (o options) check() error {
	switch {
	case o.session != "" && !o.live:
		return errors.New("-session needs -live")
	case o.cursor != "" && (o.session == "" || o.prompt != ""):
		return errors.New("-cursor needs -session, and no prompt")
	case o.cursor != "" && o.threads:
		return errors.New("-threads cannot go with -cursor, which is a place in one log")
	case o.live && o.session == "" && o.prompt == "":
		return errors.New("-live needs a prompt or -session")
	}
	return nil
}

func run(ctx context.Context, o options, newFake func(*streamtest.Options) *streamtest.Server, out io.Writer, logger *log.Logger) error {
	if err := o.check(); err != nil {
		return err
	}
	var cfg stream.Config
	if !o.live {
		fake := newFake(&streamtest.Options{Agent: droppingAgent, ListLag: 100 * time.Millisecond})
		defer fake.Close()
		cfg, o.prompt = fake.Config(), cmp.Or(o.prompt, "Write a research brief on event streams.")
	}
	cfg.OnNotice = func(n stream.Notice) {
		where := ""
		if n.ThreadID != "" {
			where = fmt.Sprintf("thread %q: ", n.ThreadID)
		}
		if n.Kind == stream.Recovered {
			logger.Printf("%srecovered %d events from the list", where, n.Events)
		} else {
			logger.Printf("%s%s (%v); next attempt in %v", where, n.Kind, n.Err, n.Delay.Round(time.Millisecond))
		}
	}
	client, err := stream.NewClient(cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	session, err := open(ctx, client, o, logger)
	if err != nil {
		return err
	}
	events := session.Events(ctx, stream.After(stream.Cursor(o.cursor)))
	if o.prompt != "" {
		events = session.Turn(ctx, stream.Message(o.prompt))
	}

	out = &lockedWriter{w: out}
	enc := ndjson.NewEncoder(out, &ndjson.Options{Raw: o.raw, Cursor: stream.Cursor(o.cursor)})
	if o.threads {
		events = withThreads(ctx, session, events, func() *ndjson.Encoder { return ndjson.NewEncoder(out, &ndjson.Options{Raw: o.raw}) })
	}
	for event, err := range events {
		if err != nil {
			return errors.Join(err, enc.Close(err))
		}
		if err := enc.Encode(event); err != nil {
			return err
		}
	}
	return enc.Close(nil)
}

func open(ctx context.Context, client *stream.Client, o options, logger *log.Logger) (session *stream.Session, err error) {
	if o.session != "" {
		return client.Session(o.session), nil
	}
	params := demo.FakeParams
	if o.live {
		if params, err = demo.LiveParams(); err != nil {
			return nil, err
		}
	}
	if session, err = client.CreateSession(ctx, params); err == nil {
		logger.Printf("created session %q", session.ID())
	}
	return session, err
}

// droppingAgent breaks the stream in another way after each tool batch, and each subagent's once.
func droppingAgent(t *streamtest.Turn) {
	drop := streamtest.DropEOF
	demo.Research(t, func() {
		t.Session.Drop(drop)
		drop++
	})
	demo.Consult(t, 20*time.Millisecond, func(t *streamtest.Turn) { t.Session.Drop(streamtest.DropReset) })
	t.Say(demo.Brief(t.Message))
}
