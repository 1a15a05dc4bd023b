package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"golang.org/x/sync/singleflight"

	"github.com/agentstream/agentstream/internal/fleet"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/share"
	"github.com/agentstream/agentstream/internal/skew"
)

// Config sets up a [Client]. The zero value reads the environment.
type Config struct {
	// APIKey is sent as x-api-key, and AuthToken as a bearer token. If neither is
	// set, here or in Header, ANTHROPIC_API_KEY or else ANTHROPIC_AUTH_TOKEN is used,
	// unless there is both an HTTPClient and a BaseURL other than the default.
	APIKey, AuthToken string

	// BaseURL defaults to ANTHROPIC_BASE_URL, then to https://api.anthropic.com.
	BaseURL string

	// HTTPClient makes the requests. With one set, a key is optional, so that its
	// transport can sign requests instead. Its Timeout limits the opening of a
	// stream, not its length. Redirects are never followed. The default finds
	// dead connections with HTTP/2 pings.
	HTTPClient *http.Client

	// Header is added to every request. Its anthropic-beta values join the
	// library's own; any other name replaces the library's.
	Header http.Header

	// Share makes loops on one session share one upstream stream (one more for
	// those with [Previews]). The last 4 MiB of events stay in memory, and the
	// stream stays open for 15 seconds after its last loop, so that resuming costs
	// no request. The fastest loop paces the stream; one that falls behind the
	// buffer catches up from the list. A shared stream's request has no value from
	// any loop's context.
	Share bool

	// Store is where [Tools] and [Once] remember what has been done. The default is a
	// [NewMemoryStore] of the Client's own. Give replicas one that they share.
	// Those of one organisation then also divide its ReadLimit, and pause together after
	// a 429. For that, a Client calls the Store every second while it has read in the last minute.
	Store Store

	// ReadLimit is how many reads a minute the API allows these Clients together. The default is 1,200.
	ReadLimit int

	// Logger gets each [Notice] at level Info. The default is no logging. A tool's
	// panic goes to Logger, or else to slog's default.
	Logger *slog.Logger

	// OnNotice is called with each [Notice], for metrics. It may be called from
	// several goroutines at once, and must not block. A panic in it does not end a
	// loop: it goes to Logger, or else to slog's default.
	OnNotice func(Notice)
}

const maxReadLimit = 1_000_000_000

// A Client talks to the Managed Agents API. It is safe for concurrent use. Use
// one for the whole process: it is what keeps loops within the read limit.
type Client struct {
	base      string
	header    func() http.Header // a function, so that printing a Client shows no credential
	redact    func(string) string
	finite    *http.Client
	streaming *http.Client
	ownsHTTP  bool
	logger    *slog.Logger
	onNotice  func(Notice)
	store     Store

	givenStore Store

	lifetime context.Context
	end      context.CancelCauseFunc
	pacer    *pace.Pacer
	fleet    *fleet.Member // nil without Config.Store
	clock    skew.Clock
	sent     ledger
	answered atomic.Bool // the API has answered at this address
	hubs     *share.Hubs // nil without Config.Share
	flights  singleflight.Group
}

// NewClient checks cfg and returns a Client. It does no I/O.
func NewClient(cfg Config) (*Client, error) {
	base, err := baseURL(cfg.BaseURL)
	if err != nil {
		return nil, err
	}
	// The environment's key is for the environment's host. Another, with a transport of its own, may sign for itself.
	usual, _ := baseURL("")
	header, err := requestHeader(cfg, cfg.HTTPClient == nil || base == usual)
	if err != nil {
		return nil, err
	}
	limit := cmp.Or(cfg.ReadLimit, pace.Limit)
	if limit < 0 || limit > maxReadLimit {
		return nil, fmt.Errorf("stream: ReadLimit must be from 0 to %d", maxReadLimit)
	}
	c := &Client{
		base:     base,
		header:   header.Clone,
		redact:   redactor(header),
		ownsHTTP: cfg.HTTPClient == nil,
		logger:   cfg.Logger,
		onNotice: cfg.OnNotice,
		store:    cfg.Store,
		pacer:    pace.New(limit),
	}
	if c.givenStore = cfg.Store; c.store == nil {
		c.store = NewMemoryStore()
	}
	if c.ownsHTTP {
		cfg.HTTPClient = &http.Client{Transport: defaultTransport()}
	}
	finite := *cfg.HTTPClient
	finite.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	streaming := finite
	streaming.Timeout = 0
	c.finite, c.streaming = &finite, &streaming
	c.lifetime, c.end = context.WithCancelCause(context.Background())
	if cfg.Store != nil {
		c.fleet = fleet.New(c.lifetime, fleet.Config{Store: cfg.Store, Pacer: c.pacer, Clock: &c.clock, Limit: limit, Failing: func(err error, delay time.Duration) {
			c.notify(c.lifetime, Notice{Kind: Retrying, Err: err, Delay: delay})
		}})
	}
	if cfg.Share {
		c.hubs = new(share.Hubs)
	}
	return c, nil
}

// Close ends the Client's loops with [ErrClosed], and closes shared streams and
// the default transport's idle connections. It does not interrupt any agent, and
// does not wait, so it may be called from anywhere.
func (c *Client) Close() {
	c.end(ErrClosed)
	if c.ownsHTTP {
		c.finite.CloseIdleConnections()
	}
}

// bind returns a context that also ends when the Client is closed.
func (c *Client) bind(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if c.lifetime.Err() != nil {
		cancel(ErrClosed)
	}
	unbind := context.AfterFunc(c.lifetime, func() { cancel(ErrClosed) })
	return ctx, func(cause error) {
		unbind()
		cancel(cause)
	}
}

func baseURL(given string) (string, error) {
	given = cmp.Or(strings.TrimSpace(given), env("ANTHROPIC_BASE_URL"), "https://api.anthropic.com")
	u, err := url.Parse(given)
	// The URL stays out of these errors, because it may hold a credential.
	switch {
	case err != nil, u.Host == "", u.Scheme != "http" && u.Scheme != "https":
		return "", errors.New("stream: the base URL must look like https://host or http://host:port/prefix")
	case u.User != nil, u.RawQuery != "", u.ForceQuery, u.Fragment != "":
		return "", errors.New("stream: the base URL must have no user, query or fragment")
	}
	return strings.TrimRight(u.String(), "/"), nil
}

func requestHeader(cfg Config, keyFromEnv bool) (http.Header, error) {
	const beta = "managed-agents-2026-04-01"
	header := http.Header{}
	for name, values := range cfg.Header {
		for _, value := range values {
			header.Add(name, strings.TrimSpace(value))
		}
	}
	betas := strings.FieldsFunc(strings.Join(header.Values("Anthropic-Beta"), ","), func(r rune) bool { return r == ',' || r == ' ' })
	if !slices.Contains(betas, beta) {
		betas = slices.Insert(betas, 0, beta)
	}
	header.Set("Anthropic-Beta", strings.Join(betas, ","))
	header.Set("Anthropic-Version", cmp.Or(header.Get("Anthropic-Version"), "2023-06-01"))
	header.Set("User-Agent", cmp.Or(header.Get("User-Agent"), "agentstream"))
	// The API ignores these, but net/http takes them as leave to repeat a POST.
	header.Del("Idempotency-Key")
	header.Del("X-Idempotency-Key")

	key, token := strings.TrimSpace(cfg.APIKey), strings.TrimSpace(cfg.AuthToken)
	if keyFromEnv && key+token+header.Get("X-Api-Key")+header.Get("Authorization") == "" {
		if key = env("ANTHROPIC_API_KEY"); key == "" {
			token = env("ANTHROPIC_AUTH_TOKEN")
		}
		if key+token == "" && cfg.HTTPClient == nil {
			return nil, errors.New("stream: no credentials: set ANTHROPIC_API_KEY, or Config.APIKey or AuthToken")
		}
	}
	if key != "" {
		header.Set("X-Api-Key", key)
	}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	for name, values := range header {
		if slices.ContainsFunc(values, func(v string) bool { return strings.ContainsFunc(v, unicode.IsControl) }) {
			return nil, fmt.Errorf("stream: the value for header %q has a control character in it", name)
		}
	}
	return header, nil
}

// redactor returns a function that removes credentials from what a server says.
func redactor(header http.Header) func(string) string {
	const shortest = 4 // anything shorter is a placeholder, and would match ordinary words
	_, token, _ := strings.Cut(header.Get("Authorization"), " ")
	var pairs []string
	for _, secret := range []string{header.Get("X-Api-Key"), token} {
		if len(secret) >= shortest {
			pairs = append(pairs, secret, "[redacted]")
		}
	}
	return strings.NewReplacer(pairs...).Replace
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func defaultTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSHandshakeTimeout: 5 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConnsPerHost: 64,
		ForceAttemptHTTP2:   true,
		ReadBufferSize:      8 << 10, // a stream reads much and writes once
		WriteBufferSize:     1 << 10,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second},
	}
}
