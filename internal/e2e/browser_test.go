package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

var screenshots = flag.String("screenshots", "", "save screenshots of the demo page in this `folder`")

// A page is a tab of a Chromium that has a profile of its own.
type page struct {
	t   *testing.T
	ctx context.Context
}

func browse(t *testing.T, addr string) page {
	t.Helper()
	path, err := exec.LookPath("chromium")
	check(t, err)
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		opts = append(opts, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, opts...)
	t.Cleanup(cancel)
	return page{t, ctx}.newTab(addr)
}

// newTab opens another tab of the same browser.
func (p page) newTab(addr string) page {
	p.t.Helper()
	ctx, cancel := chromedp.NewContext(p.ctx)
	p.t.Cleanup(cancel)
	p.ctx = ctx
	p.do(chromedp.EmulateViewport(1180, 1090), chromedp.Navigate("http://"+addr))
	return p
}

// open shows a new visitor the demo page.
func open(t *testing.T, addr string) page {
	t.Helper()
	p := browse(t, addr)
	p.waitToSee("#welcome")
	return p
}

func (p page) waitToSee(selector string) {
	p.t.Helper()
	p.waitFor(fmt.Sprintf(`document.querySelector(%q)?.checkVisibility()`, selector))
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	check(p.t, chromedp.Do(p.ctx, steps...))
}

func eval[T any](p page, expression string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	check(p.t, err)
	return value
}

func (p page) waitFor(condition string) {
	p.t.Helper()
	defer func() {
		if p.t.Failed() {
			p.t.Log("the page shows:\n", eval[string](p, "document.body.innerText"))
		}
	}()
	eventually(p.t, condition, func() bool { return eval[bool](p, "!!("+condition+")") })
}

func (p page) waitForText(selector, text string) {
	p.t.Helper()
	p.waitFor(fmt.Sprintf(`[...document.querySelectorAll(%q)].some(e => e.textContent.includes(%q))`, selector, text))
}

func (p page) click(selector string) { p.t.Helper(); p.do(chromedp.Click(chromedp.CSS(selector))) }

func (p page) say(text string) {
	p.t.Helper()
	p.do(chromedp.SendKeys(chromedp.CSS("#message"), text))
	// SendKeys would type the line break even though the page has handled the key.
	_, err := chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "rawKeyDown", Key: "Enter"})
	check(p.t, err)
}

func (p page) waitForEnd() { p.t.Helper(); p.waitFor(`document.querySelector("#stop").hidden`) }

func (p page) transcript() []string {
	return eval[[]string](p, `[...document.querySelector("#log").children].map(e => (e.querySelector("summary") ?? e).textContent)`)
}

func (p page) screenshot(name string) {
	if *screenshots != "" {
		image, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		check(p.t, err)
		check(p.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), image, 0o600))
	}
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// liveEnv has the relay example use a fake of the test's own, which outlives it.
func liveEnv(api *streamtest.Server) []string {
	return []string{"ANTHROPIC_BASE_URL=" + api.URL, "ANTHROPIC_API_KEY=key", "ANTHROPIC_AGENT_ID=a", "ANTHROPIC_ENVIRONMENT_ID=e", "RELAY_SECRET=shared"}
}

func TestTurnSurvivesADropAReloadAndADeadReplica(t *testing.T) {
	const hostile = `<script>window.ran = 1</script> <img src=x onerror="window.ran = 1"> [x](javascript:window.ran=1) naïve 😀`
	turns := make(chan *streamtest.Turn, 2)
	finish, finished := context.WithCancel(t.Context())
	api := streamtest.NewServer(&streamtest.Options{ListLag: 300 * time.Millisecond, Agent: func(turn *streamtest.Turn) {
		turns <- turn
		<-finish.Done()
	}})
	t.Cleanup(api.Close)
	t.Cleanup(finished)

	program, env := installRelay(t), liveEnv(api)
	primary, killPrimary := startRelay(t, program, env, "-live")
	backup, _ := startRelay(t, program, env, "-live")
	addr := startNginx(t, primary, backup)
	p := open(t, addr)

	p.say("go <b>on</b>")
	p.waitForText(".user", "go <b>on</b>")
	turn := <-turns
	turn.Say("Line one arrives before line two is written.")
	p.waitForText(".agent", "Line one")

	turn.Session.Drop(streamtest.DropReset)
	turn.Say("Said while the upstream was down.")
	turn.Say(hostile)
	p.waitForText(".agent", "naïve")

	p.do(chromedp.Reload())
	turn.Say("Said during the reload.")
	p.waitForText(".agent", "during the reload")

	killPrimary()
	turn.Say("Said while a replica died.")
	p.waitForText(".agent", "replica died")
	turn.SaySlowly("Said to the other replica.", 20*time.Millisecond)
	finished()
	p.waitForEnd()

	var want []string
	for _, e := range turn.Session.Log() {
		if text := (stream.Event{Type: e.Type, Raw: e.Raw}).Text(); text != "" {
			want = append(want, text)
		}
	}
	equal(t, 7, len(want))
	equal(t, want, p.transcript())
	equal(t, 1, api.Stats().Sends)
	equal(t, false, eval[bool](p, `"ran" in window || !!document.querySelector("#log :is(script, img, a, b)")`))
	equal(t, "gzip", eval[string](p, `fetch("/api/agent-proxy").then(r => r.headers.get("Content-Encoding"))`))
	equal(t, true, eval[bool](p, `document.querySelector("#controls").hidden`))

	stranger := open(t, addr)
	equal(t, 0, len(stranger.transcript()))
	equal(t, 401, eval[int](stranger, fmt.Sprintf(
		`document.cookie = "agentstream_session=00.%s", fetch("/api/agent-proxy").then(r => r.status)`, turn.Session.ID)))
}
