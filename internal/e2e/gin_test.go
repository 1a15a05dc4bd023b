package e2e

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/agentstream/agentstream/internal/memnet"
	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func TestGinUnderAWriteTimeout(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	synctest.Test(t, func(t *testing.T) {
		api := streamtest.NewMemoryServer(&streamtest.Options{Agent: func(turn *streamtest.Turn) {
			turn.Wait(12 * time.Second)
			turn.Say("late")
		}})
		defer api.Close()
		client, err := stream.NewClient(api.Config())
		check(t, err)
		session := client.Session(api.NewSession().ID)
		router := gin.New()
		router.Any("/", gin.WrapH(ndjson.NewHandler(func(*http.Request) (*stream.Session, error) { return session, nil }, nil)))
		browser, stop := memnet.Serve(&http.Server{Handler: router, WriteTimeout: time.Second})
		defer stop()

		began := time.Now()
		resp, err := browser.Post(memnet.URL, "application/json", strings.NewReader(`{"message":"hi"}`))
		check(t, err)
		defer resp.Body.Close()
		var got []string
		dec := ndjson.NewDecoder(resp.Body)
		for line, err := dec.Next(); err == nil; line, err = dec.Next() {
			got = append(got, line.Type+" "+time.Since(began).String())
		}
		equal(t, []string{"user 0s", "turn_start 0s", "heartbeat 5s", "heartbeat 10s", "text 12s", "turn_end 12s", "done 12s"}, got)

		refused, err := browser.Get(memnet.URL + "?cursor=bad")
		check(t, err)
		defer refused.Body.Close()
		equal(t, 400, refused.StatusCode)
	})
}
