package chat

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/relay"
)

// A client posts its whole history, which is read a message at a time and not kept.
const maxMessage, maxHistory = 32 << 20, 512 << 20

// A Request is what a POST asks for. With neither a Prompt nor Answers, that is to rejoin.
type Request struct {
	Chat    string // the client's id for the conversation
	Prompt  *Prompt
	Answers []exchange.Answer
	// Open has the calls that the client holds with no result from us.
	Open []Call
	// Bookmark is where the client's reply ends, if the last thing in it says.
	Bookmark string
	// Belated says that the agent has gone on since all of the Answers, so they have most likely been sent.
	Belated bool
}

// A Prompt is a user's new message.
type Prompt struct {
	ID          string
	Texts       []string
	Attachments []relay.Attachment
	// IfSent, if set, refuses a message that the client asks for again, unless it has never reached the session.
	IfSent error
}

func (p *Prompt) text() string { return strings.Join(p.Texts, "\n") }

// AttachURL attaches a file that a client gives as a data URL. Any other would have the API fetch what the client chose.
func (p *Prompt) AttachURL(name, mediaType, link string) error {
	head, data, found := strings.Cut(link, ",")
	head, isData := strings.CutPrefix(head, "data:")
	if !found || !isData {
		return exchange.BadRequest("The attachment %.100q must be sent as data, not as a link.", name)
	}
	head, encoded := strings.CutSuffix(head, ";base64")
	if !encoded {
		text, err := url.PathUnescape(data)
		if err != nil {
			return exchange.BadRequest("The attachment %.100q has a malformed data URL.", name)
		}
		data = base64.StdEncoding.EncodeToString([]byte(text))
	}
	if mediaType == "" {
		mediaType = head
	}
	p.Attachments = append(p.Attachments, relay.Attachment{Name: name, MediaType: mediaType, Data: data})
	return nil
}

// lenient takes what JavaScript can write, such as half a surrogate pair.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// Decode reads part of a body. what names that in the error.
func Decode(value []byte, into any, what string) error {
	err := json.Unmarshal(value, into, lenient)
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.JSONPointer != "" {
		return exchange.BadRequest("In %s, %.100q has the wrong type.", what, wrong.JSONPointer)
	} else if err != nil {
		return exchange.BadRequest("The type of %s is wrong.", what)
	}
	return nil
}

// TextOf returns a tool's output as the agent is to get it: a string as it is, and anything else in JSON.
func TextOf(output jsontext.Value) string {
	var text string
	if output.Kind() != '"' || json.Unmarshal(output, &text, lenient) != nil {
		return string(output)
	}
	return text
}

var (
	errTooLong = exchange.Refuse(http.StatusRequestEntityTooLarge, "The body is too long: a message may have 32 MiB, and all of them 512 MiB.")
	errNotJSON = exchange.BadRequest(`The body must be a JSON object, whose "messages" are an array.`)
)

// A meter fails once it has given out so many bytes, in all or since it was last reset.
type meter struct {
	io.Reader
	total, since int
}

func (m *meter) Read(p []byte) (int, error) {
	if m.total > maxHistory || m.since > maxMessage {
		return 0, errTooLong
	}
	n, err := m.Reader.Read(p[:min(len(p), 1<<20)])
	m.total, m.since = m.total+n, m.since+n
	return n, err
}

// readBody passes each of a body's messages to visit. It returns the body with only the
// newest of them, and leaves that for resolve to read.
func readBody(x *exchange.Exchange, visit func(message []byte) error) ([]byte, error) {
	r := x.Request()
	if r.ContentLength > maxHistory {
		return nil, errTooLong
	}
	b := bodyReader{in: meter{Reader: r.Body}, visit: visit, checkSize: x.CheckSize}
	if err := b.read(); err != nil {
		if failure, ok := errors.AsType[relay.Failure](err); ok {
			return nil, failure
		}
		return nil, errNotJSON
	}
	body := append(append(append(b.rest, `"messages":[`...), b.newest...), "]}"...)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return body, nil
}

type bodyReader struct {
	in           meter
	d            *jsontext.Decoder
	visit        func([]byte) error
	checkSize    func(int) error
	rest, newest []byte // rest is an object's start, and each member but the messages with a comma after it
}

func (b *bodyReader) read() error {
	b.d, b.rest = jsontext.NewDecoder(&b.in, lenient), []byte("{")
	return b.each('{', func() error {
		token, err := b.d.ReadToken()
		if err != nil {
			return err
		}
		switch name := token.String(); {
		case b.d.PeekKind() == 'n':
			return b.d.SkipValue()
		case name == "messages":
			return b.each('[', b.message)
		case name == "message" && b.d.PeekKind() == '{': // an app may send only the newest
			return b.message()
		default:
			value, err := b.d.ReadValue()
			b.rest, _ = jsontext.AppendQuote(b.rest, name) // it replaces what is not UTF-8
			b.rest = append(append(append(b.rest, ':'), value...), ',')
			return errors.Join(err, b.checkSize(len(b.rest)))
		}
	})
}

// each calls read for each member of an object, or each element of an array.
func (b *bodyReader) each(opening jsontext.Kind, read func() error) error {
	if token, err := b.d.ReadToken(); err != nil || token.Kind() != opening {
		return errors.Join(err, errNotJSON)
	}
	for kind := b.d.PeekKind(); kind != '}' && kind != ']'; kind = b.d.PeekKind() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := b.d.ReadToken()
	return err
}

func (b *bodyReader) message() error {
	b.in.since = 0
	value, err := b.d.ReadValue()
	if err != nil {
		return err
	}
	b.newest = append(b.newest[:0], value...)
	return b.visit(b.newest)
}
