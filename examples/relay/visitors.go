package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"log"
	"net/http"
	"strings"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
)

const cookieName = "agentstream_session"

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

// create starts a new conversation.
func (v *visitors) create(w http.ResponseWriter, r *http.Request) {
	session, err := v.client.CreateSession(r.Context(), v.params)
	if err != nil {
		log.Print(err)
		http.Error(w, "The session could not be created.", http.StatusBadGateway)
		return
	}
	http.SetCookie(w, &http.Cookie{Name: cookieName, Value: v.sign(session.ID()), Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode})
	w.WriteHeader(http.StatusNoContent)
}

func (v *visitors) resolve(r *http.Request) (*stream.Session, error) {
	if cookie, err := r.Cookie(cookieName); err == nil {
		if _, id, _ := strings.Cut(cookie.Value, "."); hmac.Equal([]byte(cookie.Value), []byte(v.sign(id))) {
			return v.client.Session(id), nil
		}
	}
	return nil, &ndjson.Refusal{Status: http.StatusUnauthorized, Message: "There is no conversation yet."}
}
