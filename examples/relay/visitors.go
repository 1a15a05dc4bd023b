package main

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

const (
	sessionCookie = "agentstream_session"
	visitorCookie = "agentstream_visitor" // tells which tabs are one browser's, before it has a session
)

// visitors gives each browser a session of its own, in a signed cookie, so that
// any replica can serve it. A real app would look the session up by its user.
type visitors struct {
	client *stream.Client
	params stream.SessionParams
	secret []byte
}

func (v *visitors) sign(sessionID string) string {
	mac := hmac.New(sha256.New, v.secret)
	mac.Write([]byte(sessionID))
	return hex.EncodeToString(mac.Sum(nil)) + "." + sessionID
}

func setCookie(w http.ResponseWriter, name, value string) {
	http.SetCookie(w, &http.Cookie{Name: name, Value: value, Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode})
}

func cookie(r *http.Request, name string) string {
	if c, err := r.Cookie(name); err == nil {
		return c.Value
	}
	return ""
}

type writerKey struct{}

// greet names each new visitor, and lets resolve set a cookie.
func greet(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" && cookie(r, visitorCookie) == "" {
			setCookie(w, visitorCookie, rand.Text())
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), writerKey{}, w)))
	})
}

// forget makes way for a new conversation.
func forget(w http.ResponseWriter, _ *http.Request) {
	setCookie(w, visitorCookie, rand.Text())
	setCookie(w, sessionCookie, "")
	w.WriteHeader(http.StatusNoContent)
}

// current returns the session in the request's cookie, if any.
func (v *visitors) current(r *http.Request) (*stream.Session, error) {
	signed := cookie(r, sessionCookie)
	if _, id, _ := strings.Cut(signed, "."); hmac.Equal([]byte(signed), []byte(v.sign(id))) {
		return v.client.Session(id), nil
	} else if signed != "" {
		return nil, &relay.Refusal{Status: http.StatusUnauthorized, Message: "This conversation has ended."}
	}
	return nil, nil
}

// resolve makes a session only for a first message, and only one if two tabs send theirs at once.
func (v *visitors) resolve(r *http.Request) (*stream.Session, error) {
	if session, err := v.current(r); session != nil || err != nil || !relay.NeedsSession(r) {
		return session, err
	}
	params := v.params
	params.Key = cookie(r, visitorCookie)
	session, err := v.client.CreateSession(context.WithoutCancel(r.Context()), params)
	if err != nil {
		return nil, err
	}
	setCookie(r.Context().Value(writerKey{}).(http.ResponseWriter), sessionCookie, v.sign(session.ID()))
	return session, nil
}
