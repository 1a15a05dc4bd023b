package stream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/internal/wire"
)

const (
	maxBodySize  = 2 * wire.MaxEvent
	maxErrorBody = 64 << 10

	openTimeout = 10 * time.Second // until a stream's headers
	readStall   = 15 * time.Second // a GET that makes no progress
	postStall   = time.Minute      // has to cover uploading 32 MiB
)

var (
	errStalled     = errors.New("stream: the server did not answer in time")
	errBodyTooLong = fmt.Errorf("%w: a response is over %d MiB", ErrTooLarge, maxBodySize>>20)
)

func (c *Client) newRequest(ctx context.Context, method, url string, body []byte) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("stream: %w", err)
	}
	req.Header = c.header()
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	return req, nil
}

// do makes one request. It returns a response only for a 2xx status.
func (c *Client) do(client *http.Client, req *http.Request) (*http.Response, error) {
	asked := time.Now()
	resp, err := client.Do(req)
	if err != nil {
		return nil, fmt.Errorf("stream: %w", err)
	}
	if organisation := resp.Header.Get("Anthropic-Organization-Id"); organisation != "" || resp.StatusCode/100 == 2 {
		c.clock.Hear(dateOf(resp), asked, time.Now())
		c.fleet.Answered(organisation)
	}
	if resp.StatusCode/100 == 2 {
		return resp, nil
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // the status is error enough
	api := c.apiError(body)
	api.Status = resp.StatusCode
	api.RequestID = cmp.Or(api.RequestID, c.redact(resp.Header.Get("Request-Id")))
	api.Message = cmp.Or(api.Message, http.StatusText(api.Status))
	if api.Status/100 == 3 {
		api.Message = "the server redirected the request; set the base URL to the final address"
	}
	// A spend cap is a 429 that no wait will lift.
	spendCap := scan.Value(body).Get("error").Get("details").Get("error_code").String() == "enforced_spend_limit_reached"
	api.retry, api.retryAfter = shouldRetry(resp) && !spendCap, retryAfter(resp.Header)
	return nil, api
}

// A reply is a whole response with a 2xx status.
type reply struct {
	body []byte
	date time.Time
}

// dateOf returns the server's time, or the zero time.
func dateOf(resp *http.Response) time.Time {
	date, _ := http.ParseTime(resp.Header.Get("Date"))
	return date
}

// exchange makes one request and reads its whole response.
func (c *Client) exchange(ctx context.Context, method, url string, body []byte) (r reply, err error) {
	stall := readStall
	if method == http.MethodPost {
		stall = postStall
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stall, func() { cancel(errStalled) })
	defer watchdog.Stop()

	req, err := c.newRequest(ctx, method, url, body)
	if err != nil {
		return r, err
	}
	resp, err := c.do(c.finite, req)
	if err != nil {
		return r, err
	}
	defer resp.Body.Close()
	if resp.ContentLength > maxBodySize {
		return r, errBodyTooLong
	}
	text := bytes.NewBuffer(make([]byte, 0, max(resp.ContentLength, 0)+bytes.MinRead))
	_, err = text.ReadFrom(watchedReader{io.LimitReader(resp.Body, maxBodySize+1), watchdog, stall})
	switch {
	case err != nil:
		return r, fmt.Errorf("stream: reading a response: %w", err)
	case text.Len() > maxBodySize:
		return r, errBodyTooLong
	}
	return reply{text.Bytes(), dateOf(resp)}, nil
}

// A watchedReader winds a watchdog up again whenever it makes progress.
type watchedReader struct {
	io.Reader
	watchdog *time.Timer
	stall    time.Duration
}

func (r watchedReader) Read(p []byte) (int, error) {
	r.watchdog.Reset(r.stall)
	return r.Reader.Read(p)
}

// apiError reads the API's error envelope.
func (c *Client) apiError(body scan.Value) *APIError {
	detail := body.Get("error")
	return &APIError{
		Type:      c.redact(detail.Get("type").String()),
		Message:   c.redact(detail.Get("message").String()),
		RequestID: c.redact(body.Get("request_id").String()),
	}
}

func shouldRetry(resp *http.Response) bool {
	if told, err := strconv.ParseBool(resp.Header.Get("X-Should-Retry")); err == nil {
		return told
	}
	switch resp.StatusCode {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	}
	return resp.StatusCode >= 500
}

func retryAfter(header http.Header) time.Duration {
	var seconds float64
	value := strings.TrimSpace(header.Get("Retry-After"))
	if ms, err := strconv.ParseFloat(header.Get("Retry-After-Ms"), 64); err == nil {
		seconds = ms / 1000
	} else if s, err := strconv.ParseFloat(value, 64); err == nil {
		seconds = s
	} else if at, err := http.ParseTime(value); err == nil {
		seconds = time.Until(at).Seconds()
	}
	if seconds > 0 {
		return time.Duration(min(seconds, pace.MaxPause.Seconds()) * float64(time.Second))
	}
	return 0
}
